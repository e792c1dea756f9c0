// Every function of uet.h, on three threads that exchange their own tickets. tools/check-install runs it.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uet.h>

enum { RANKS = 3, COUNT = 70001 };

#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, uet_last_error()), exit(1)))
#define OK(call) CHECK((call) == UET_OK)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(uet_last_error(), words))

static uint8_t tickets[RANKS][UET_TICKET_BYTES];
static pthread_barrier_t barrier;

static int32_t value(uint32_t rank, size_t index) { return rank * 1000000 + index; }

static void fill(int32_t *data, uint32_t rank) {
    for (size_t i = 0; i < RANKS * COUNT; i++)
        data[i] = value(rank, i);
}

static void collectives(uet_comm *comm, uint32_t rank, int in_place) {
    int32_t *in = malloc(4 * RANKS * COUNT), *out = in_place ? in : malloc(4 * RANKS * COUNT);
    size_t own = in_place ? rank * COUNT : 0, last = COUNT - 1;
    uet_request *request;

    fill(in, rank);
    OK(uet_allreduce(comm, in, out, COUNT, UET_INT32, UET_SUM | UET_PRECISE, &request));
    OK(uet_wait(request, -1, NULL));
    OK(uet_test(request, NULL));
    uet_request_free(request);
    CHECK(out[last] == 3 * value(1, last));
    fill(in, rank);
    OK(uet_reduce_scatter(comm, in, out + own, COUNT, UET_INT32, UET_MAX, NULL));
    CHECK(out[own + last] == value(2, rank * COUNT + last));
    fill(in, rank);
    OK(uet_allgather(comm, in + rank * COUNT, out, COUNT, UET_INT32, NULL));
    CHECK(out[0] == value(0, 0) && out[2 * COUNT] == value(2, 2 * COUNT));
    fill(in, rank);
    OK(uet_broadcast(comm, rank == 1 ? in : NULL, out, COUNT, UET_INT32, 1, NULL));
    CHECK(out[last] == value(1, last));
    fill(in, rank);
    OK(uet_reduce(comm, in, rank == 2 ? out : NULL, COUNT, UET_INT32, UET_MIN, 2, NULL));
    CHECK(rank == 2 ? out[last] == value(0, last) : in[last] == value(rank, last));
    fill(in, rank);
    OK(uet_gather(comm, in + rank * COUNT, rank == 1 ? out : NULL, COUNT, UET_INT32, 1, NULL));
    CHECK(rank != 1 || (out[0] == value(0, 0) && out[2 * COUNT] == value(2, 2 * COUNT)));
    fill(in, rank);
    OK(uet_scatter(comm, rank == 1 ? in : NULL, out + own, COUNT, UET_INT32, 1, NULL));
    CHECK(out[own + last] == value(1, rank * COUNT + last));
    fill(in, rank);
    OK(uet_alltoall(comm, in, out, COUNT, UET_INT32, NULL));
    for (size_t i = 0; i < RANKS * COUNT; i++)
        CHECK(out[i] == value(i / COUNT, rank * COUNT + i % COUNT));
    fill(in, rank);
    size_t counts[RANKS] = {rank, rank + 1, rank + 2};
    OK(uet_alltoallv(comm, in, counts, out, counts, UET_INT32, NULL));
    CHECK(out[2 * rank + 1] == value(2, (size_t[]){0, 2, 5}[rank]));
    OK(uet_barrier(comm, NULL));
    free(in);
    free(in_place ? NULL : out);
}

static void messages(uet_comm *comm, uint32_t rank) {
    double sent[2] = {rank, 7}, got[5];
    uet_request *request;
    uet_message message;
    OK(uet_recv(comm, got, 5, UET_FLOAT64, UET_ANY_RANK, 9, NULL, &request));
    CHECK(uet_test(request, &message) == UET_PENDING && uet_wait(request, 20, &message) == UET_PENDING);
    OK(uet_barrier(comm, NULL));
    OK(uet_send(comm, sent, 2, UET_FLOAT64, (rank + 1) % RANKS, 9, NULL));
    OK(uet_wait(request, 60000, &message));
    CHECK(message.rank == (rank + 2) % RANKS && message.count == 2 && got[0] == message.rank);
    uet_request_free(request);
    OK(uet_recv(comm, got, 5, UET_FLOAT64, 0, 10, NULL, &request));
    uet_request_free(request);
}

static void mistakes(uet_comm *comm) {
    int32_t data[8] = {0};
    uet_request *request = (uet_request *)data;
    FAILS(uet_allreduce(comm, NULL, data, 4, UET_INT32, UET_SUM, &request), UET_ERR_INVALID, "input is null");
    CHECK(request == NULL);
    FAILS(uet_allreduce(comm, data, data + 1, 4, UET_INT32, UET_SUM, &request), UET_ERR_INVALID, "overlap");
    FAILS(uet_allreduce(comm, data, data, 4, 99, UET_SUM, NULL), UET_ERR_INVALID, "no uet_dtype");
    FAILS(uet_allreduce(comm, data, data, 4, UET_INT32, 99, NULL), UET_ERR_INVALID, "no uet_op");
    FAILS(uet_allreduce(comm, data, data, 4, UET_FLOAT32, UET_BIT_OR, NULL), UET_ERR_INVALID, "integers");
    FAILS(uet_allgather(comm, data, data, SIZE_MAX / 2, UET_INT32, NULL), UET_ERR_INVALID, "longer than memory");
    FAILS(uet_broadcast(comm, data, data, 4, UET_INT32, 3, NULL), UET_ERR_INVALID, "no rank 3");
    FAILS(uet_alltoallv(comm, data, NULL, data, NULL, UET_INT32, NULL), UET_ERR_INVALID, "sent is null");
    FAILS(uet_barrier(NULL, NULL), UET_ERR_INVALID, "comm is null");
    FAILS(uet_wait(NULL, 0, NULL), UET_ERR_INVALID, "request is null");
    FAILS(uet_comm_close(NULL), UET_ERR_INVALID, "comm is null");
    OK(uet_allreduce(comm, NULL, NULL, 0, UET_INT32, UET_SUM, NULL));
}

static void subgroups(uet_comm *comm, uint32_t rank) {
    uet_comm *part;
    int32_t data[2] = {0};
    OK(uet_comm_split(comm, rank % 2, -(int32_t)rank, &part));
    CHECK(uet_comm_size(part) == 2 - rank % 2 && uet_comm_rank(part) == (rank == 0));
    OK(uet_comm_close(part));
    // A refused call takes its turn, so the next is not paired with the others' first.
    OK(uet_comm_subgroup(comm, (uint32_t[]){0, 1, 2}, RANKS, &part));
    CHECK(rank > 0 || uet_allreduce(part, NULL, data, 2, UET_INT32, UET_SUM, NULL) == UET_ERR_INVALID);
    FAILS(uet_allreduce(part, data, data, 2, UET_INT32, UET_SUM, NULL), UET_ERR_MISMATCH, "wrong arguments");
    uet_comm_free(part);
}

static void *rank_main(void *argument) {
    uint32_t rank = (uintptr_t)argument;
    uet_config *config;
    uet_candidate *candidate;
    uet_comm *comm;
    OK(uet_config_new(&config));
    FAILS(uet_config_set(config, "UET_TIMEOUT", "soon"), UET_ERR_INVALID, "use seconds");
    FAILS(uet_config_set(config, "UET_TIMEUOT", "60"), UET_ERR_INVALID, "no setting");
    OK(uet_config_set(config, "UET_TIMEOUT", "60"));
    OK(uet_config_set(config, "UET_IFNAME", "lo"));
    OK(uet_candidate_new(config, tickets[rank], &candidate));
    uet_candidate_free(candidate);
    OK(uet_candidate_new(config, tickets[rank], &candidate));
    uet_config_free(config);
    pthread_barrier_wait(&barrier);
    OK(uet_candidate_join(candidate, rank, RANKS, tickets[0], &comm));

    collectives(comm, rank, 0);
    collectives(comm, rank, 1);
    collectives(comm, rank, rank == 1);
    messages(comm, rank);
    mistakes(comm);
    subgroups(comm, rank);

    size_t needed;
    FAILS(uet_comm_status(comm, NULL, 0, &needed), UET_ERR_INVALID, "more room");
    char *json = malloc(2 * needed);
    OK(uet_comm_status(comm, json, 2 * needed, NULL));
    CHECK(strstr(json, "\"data_packets\""));
    free(json);

    pthread_barrier_wait(&barrier);
    if (rank == 0)
        OK(uet_comm_abort(comm, "enough"));
    FAILS(uet_barrier(comm, NULL), UET_ERR_ABORTED, "enough");
    uet_comm_free(comm);
    return NULL;
}

int main(void) {
    pthread_t threads[RANKS];
    pthread_barrier_init(&barrier, NULL, RANKS);
    for (uintptr_t rank = 0; rank < RANKS; rank++)
        pthread_create(&threads[rank], NULL, rank_main, (void *)rank);
    for (int rank = 0; rank < RANKS; rank++)
        pthread_join(threads[rank], NULL);
    return 0;
}
