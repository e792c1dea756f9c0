// Waiting for any of several requests, and the rank that an error names, on two threads.
#include "support.h"
#include <pthread.h>

enum { RANKS = 2 };

static uint8_t tickets[RANKS][UET_TICKET_BYTES];
static pthread_barrier_t barrier;

static uet_comm *join(uint32_t rank) {
    uet_config *config = loopback_config();
    uet_candidate *candidate;
    uet_comm *comm;
    OK(uet_candidate_new(config, tickets[rank], &candidate));
    uet_config_free(config);
    pthread_barrier_wait(&barrier);
    OK(uet_candidate_join(candidate, rank, RANKS, tickets[0], &comm));
    return comm;
}

static void *sender(void *unused) {
    uet_comm *comm = join(1);
    for (int32_t tag = 2; tag >= 0; tag -= 2) {
        uet_request *request;
        uet_message message;
        size_t index;
        pthread_barrier_wait(&barrier);
        OK(uet_send(comm, &tag, 1, UET_INT32, 0, tag, &request));
        OK(uet_wait_any(&request, 1, -1, &index, &message));
        CHECK(index == 0 && message.rank == UET_NO_RANK && message.count == 0);
        OK(uet_wait(request, -1, &message));
        uet_request_free(request);
    }
    pthread_barrier_wait(&barrier);
    OK(uet_comm_abort(comm, "enough"));
    pthread_barrier_wait(&barrier);
    uet_comm_free(comm);
    return unused;
}

static void receiver(void) {
    uet_comm *comm = join(0);
    uet_request *requests[3];
    uet_message message;
    int32_t *got[3];
    size_t index;
    for (uint32_t tag = 0; tag < 3; tag++) {
        got[tag] = malloc(sizeof(int32_t));
        OK(uet_recv(comm, got[tag], 1, UET_INT32, 1, tag, NULL, &requests[tag]));
    }
    CHECK(uet_wait_any(requests, 3, 0, &index, NULL) == UET_PENDING && index == SIZE_MAX);
    CHECK(uet_wait_any(requests, 3, 5, &index, NULL) == UET_PENDING);
    FAILS(uet_wait_any((uet_request *[]){requests[0], NULL, requests[0]}, 3, -1, &index, NULL), UET_ERR_INVALID,
          "appears twice");
    FAILS(uet_wait_any((uet_request *[]){NULL}, 1, -1, &index, NULL), UET_ERR_INVALID, "no request");
    FAILS(uet_wait_any(NULL, 1, -1, &index, NULL), UET_ERR_INVALID, "requests is null");
    FAILS(uet_wait_any(requests, 3, -1, NULL, NULL), UET_ERR_INVALID, "index is null");
    CHECK(uet_last_error_rank() == UET_NO_RANK);

    for (int32_t tag = 2; tag >= 0; tag -= 2) {
        pthread_barrier_wait(&barrier);
        OK(uet_wait_any(requests, 3, -1, &index, &message));
        CHECK(index == (size_t)tag && *got[tag] == tag && message.rank == 1 && message.count == 1);
        free(got[tag]);
        uet_request_free(requests[tag]);
        requests[tag] = NULL;
    }

    pthread_barrier_wait(&barrier);
    FAILS(uet_wait_any(requests, 3, -1, &index, NULL), UET_ERR_ABORTED, "enough");
    CHECK(index == 1 && uet_last_error_rank() == 1 && uet_last_error_peer() == 0);
    free(got[1]);
    uet_request_free(requests[1]);
    // A group that has failed refuses a call as it starts.
    FAILS(uet_barrier(comm, &requests[1]), UET_ERR_ABORTED, "enough");
    CHECK(requests[1] == NULL);
    pthread_barrier_wait(&barrier);
    uet_comm_free(comm);
}

int main(void) {
    pthread_t thread;
    alarm(TIME_LIMIT_SECONDS);
    pthread_barrier_init(&barrier, NULL, RANKS);
    CHECK(pthread_create(&thread, NULL, sender, NULL) == 0);
    receiver();
    pthread_join(thread, NULL);
    return 0;
}
