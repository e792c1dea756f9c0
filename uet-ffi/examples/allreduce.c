// Sums an array over the ranks that RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT describe.
//
//   cc allreduce.c $(pkg-config --cflags --libs uet)
#include <stdio.h>
#include <stdlib.h>
#include <uet.h>

#define COUNT 100000

static void check(uet_status status) {
    if (status != UET_OK) {
        fprintf(stderr, "%s\n", uet_last_error());
        exit(1);
    }
}

int main(void) {
    static float data[COUNT];
    uet_comm *comm;
    check(uet_comm_join(NULL, &comm));
    for (int i = 0; i < COUNT; i++)
        data[i] = uet_comm_rank(comm) + 1;

    uet_request *request;
    check(uet_allreduce(comm, data, data, COUNT, UET_FLOAT32, UET_SUM, &request));
    // Other work can go here.
    check(uet_wait(request, -1, NULL));
    uet_request_free(request);

    printf("rank %u of %u has %g\n", uet_comm_rank(comm), uet_comm_size(comm), data[COUNT - 1]);
    check(uet_comm_close(comm));
    return 0;
}
