// Every call on endpoints, used rightly and wrongly. Buffers are freed as soon as they are the caller's again.
#include "support.h"
#include <poll.h>
#include <pthread.h>
#include <sys/wait.h>

// LARGE waits for its receive, and is more than one poll can move.
enum { SMALL = 100000, LARGE = 16 << 20 };

static void version(void) {
    CHECK(uet_version() == UET_VERSION);
#if UET_VERSION != UET_VERSION_MAJOR * 1000000 + UET_VERSION_MINOR * 1000 + UET_VERSION_PATCH
#error "the preprocessor must be able to compare versions"
#endif
}

static void addresses(void) {
    uet_endpoint endpoint = open_endpoint(NULL, NULL);
    char text[UET_ADDRESS_BYTES];
    uet_peer peer;
    // Adding a peer sends nothing.
    const char *right[] = {"127.0.0.2:5000/5001-5032", "127.0.0.2:6000/65535-65535", "127.0.0.3"};
    for (size_t i = 0; i < sizeof right / sizeof *right; i++) {
        OK(uet_peer_add(endpoint, right[i], &peer));
        OK(uet_peer_address(endpoint, peer, text, strlen(right[i]) + 1));
        CHECK(strcmp(text, right[i]) == 0);
        FAILS(uet_peer_address(endpoint, peer, text, strlen(right[i])), UET_ERR_INVALID, "UET_ADDRESS_BYTES");
        OK(uet_peer_remove(endpoint, peer));
    }
    const char *wrong[] = {
        "", "127.0.0.2:5000", "127.0.0.2:1/9-8", "127.0.0.2:1/0-65535", "127.0.0.2:1/2-3,", "\xff"};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        FAILS(uet_peer_add(endpoint, wrong[i], &peer), UET_ERR_INVALID, "is no address");
        CHECK(peer == 0);
    }
    FAILS(uet_peer_add(endpoint, "127.0.0.2:1/2-3,127.0.0.3", &peer), UET_ERR_INVALID, "on 2 planes");
    FAILS(uet_peer_add(endpoint, "[::1]:1/2-3", &peer), UET_ERR_INVALID, "one IP version");
    OK(uet_endpoint_close(endpoint));
}

static void messages(const struct pair *p) {
    uint8_t *sent = pattern(SMALL, 1), *got = malloc(SMALL);
    POST(p->b, .kind = UET_RECV, .context = 7, .tag = 0x1200, .ignore = 0xFF, .buffer = got, .length = SMALL);
    POST(p->a, .kind = UET_SEND, .context = UINT64_MAX, .peer = p->to_b, .tag = 0x1234, .buffer = sent,
         .length = SMALL, .flags = UET_WITH_DATA, .data = 1ull << 63, .channel = 3);
    uet_completion done = EXPECT(p, p->a, UET_SEND, UET_OK);
    free(sent);
    CHECK(done.context == UINT64_MAX && done.peer == p->to_b && done.length == SMALL);
    done = EXPECT(p, p->b, UET_RECV, UET_OK);
    CHECK(done.context == 7 && done.peer == p->to_a && done.tag == 0x1234 && done.length == SMALL);
    CHECK(done.flags == UET_WITH_DATA && done.data == 1ull << 63 && has_pattern(got, SMALL, 1));
    free(got);

    POST(p->b, .kind = UET_RECV, .peer = p->to_a, .flags = UET_UNTAGGED);
    POST(p->a, .kind = UET_SEND, .peer = p->to_b, .flags = UET_UNTAGGED);
    EXPECT(p, p->a, UET_SEND, UET_OK);
    done = EXPECT(p, p->b, UET_RECV, UET_OK);
    CHECK(done.flags == UET_UNTAGGED && done.length == 0);
}

static void truncation(const struct pair *p) {
    uint8_t *sent = pattern(SMALL, 2), *got = malloc(10);
    POST(p->b, .kind = UET_RECV, .tag = 5, .buffer = got, .length = 10, .flags = UET_TRUNCATE);
    POST(p->a, .kind = UET_SEND, .peer = p->to_b, .tag = 5, .buffer = sent, .length = SMALL);
    EXPECT(p, p->a, UET_SEND, UET_OK);
    uet_completion done = EXPECT(p, p->b, UET_RECV, UET_ERR_TRUNCATED);
    CHECK(done.length == SMALL && done.tag == 5 && has_pattern(got, 10, 2) && strstr(done.error, "room for 10"));

    POST(p->b, .kind = UET_RECV, .tag = 5, .buffer = got, .length = 10);
    POST(p->a, .kind = UET_SEND, .peer = p->to_b, .tag = 5, .buffer = sent, .length = SMALL);
    EXPECT(p, p->a, UET_SEND, UET_ERR_MISMATCH);
    CHECK(EXPECT(p, p->b, UET_RECV, UET_ERR_MISMATCH).peer == p->to_a);
    free(sent);
    free(got);
}

static void pieces(const struct pair *p) {
    uint8_t *head = pattern(7, 0), *body = pattern(SMALL, 7), *first = malloc(SMALL), *rest = malloc(7);
    uet_region region;
    OK(uet_region_register(p->a, body, SMALL, 0, &region, NULL));
    uet_piece from[] = {{head, 7, 0}, {NULL, 0, 0}, {body, SMALL, region}};
    uet_piece to[] = {{first, SMALL, 0}, {rest, 7, 0}};
    POST(p->b, .kind = UET_RECV, .pieces = to, .piece_count = 2);
    POST(p->a, .kind = UET_SEND, .peer = p->to_b, .pieces = from, .piece_count = 3);
    EXPECT(p, p->a, UET_SEND, UET_OK);
    CHECK(EXPECT(p, p->b, UET_RECV, UET_OK).length == SMALL + 7);
    CHECK(has_pattern(first, SMALL, 0) && has_pattern(rest, 7, SMALL));
    OK(uet_region_deregister(p->a, region));
    free(head), free(body), free(first), free(rest);
}

static void peek_and_claim(const struct pair *p) {
    uet_operation any = {.kind = UET_RECV, .ignore = UINT64_MAX};
    uet_completion message;
    uet_claim_id claim;
    char got[6];
    CHECK(uet_peek(p->b, &any, &message) == UET_PENDING);
    CHECK(uet_claim(p->b, &any, &message, &claim) == UET_PENDING && claim == 0);
    for (uint64_t tag = 1; tag <= 3; tag++) {
        POST(p->a, .kind = UET_SEND, .peer = p->to_b, .tag = tag, .buffer = "hello", .length = 6);
        EXPECT(p, p->a, UET_SEND, UET_OK);
    }
    OK(uet_peek(p->b, &any, &message));
    CHECK(message.tag == 1 && message.length == 6 && message.peer == p->to_a);
    OK(uet_claim(p->b, &any, &message, &claim));
    CHECK(message.tag == 1);
    POST(p->b, .kind = UET_RECV, .ignore = UINT64_MAX, .buffer = got, .length = 6);
    CHECK(EXPECT(p, p->b, UET_RECV, UET_OK).tag == 2);

    // A receive that is refused leaves the claim good, and one that is posted uses it up.
    uet_region read_only;
    OK(uet_region_register(p->b, got, 6, 0, &read_only, NULL));
    uet_operation receive = {.kind = UET_RECV, .claim = claim, .buffer = got, .length = 6, .region = read_only};
    FAILS(uet_post(p->b, &receive, NULL), UET_ERR_INVALID, "read-only");
    OK(uet_region_deregister(p->b, read_only));
    receive.region = 0;
    FAILS(uet_post(p->a, &receive, NULL), UET_ERR_INVALID, "no claim of this endpoint");
    OK(uet_post(p->b, &receive, NULL));
    FAILS(uet_post(p->b, &receive, NULL), UET_ERR_INVALID, "only once");
    CHECK(EXPECT(p, p->b, UET_RECV, UET_OK).tag == 1 && strcmp(got, "hello") == 0);

    OK(uet_claim(p->b, &any, &message, &receive.claim));
    receive.length = 2, receive.flags = UET_TRUNCATE;
    OK(uet_post(p->b, &receive, NULL));
    CHECK(EXPECT(p, p->b, UET_RECV, UET_ERR_TRUNCATED).tag == 3);
}

static void remote_memory(const struct pair *p) {
    uint8_t *memory = calloc(SMALL + 1, 1), *local = pattern(SMALL, 3);
    uet_region region;
    uint64_t key;
    OK(uet_region_register(p->b, memory, SMALL + 1, UET_REMOTE_READ | UET_REMOTE_WRITE, &region, &key));
    POST(p->b, .kind = UET_IMMEDIATE, .context = 4);
    POST(p->a, .kind = UET_WRITE, .peer = p->to_b, .key = key, .offset = 1, .buffer = local, .length = SMALL,
         .flags = UET_WITH_DATA, .data = 99);
    uet_completion done = EXPECT(p, p->b, UET_IMMEDIATE, UET_OK);
    CHECK(done.context == 4 && done.data == 99 && done.tag == key && done.peer == p->to_a);
    CHECK(done.length == SMALL && memory[0] == 0 && has_pattern(memory + 1, SMALL, 3));
    EXPECT(p, p->a, UET_WRITE, UET_OK);

    uet_operation read = {
        .kind = UET_READ, .peer = p->to_b, .key = key, .offset = 11, .buffer = local, .length = 50};
    OK(uet_post(p->a, &read, NULL));
    CHECK(EXPECT(p, p->a, UET_READ, UET_OK).length == 50 && has_pattern(local, 50, 13));
    read.offset = SMALL;
    OK(uet_post(p->a, &read, NULL));
    CHECK(EXPECT(p, p->a, UET_READ, UET_ERR_INVALID).peer == p->to_b);
    OK(uet_region_deregister(p->b, region));
    read.offset = 0;
    OK(uet_region_register(p->b, memory, SMALL, UET_REMOTE_READ, &region, &key));
    OK(uet_post(p->a, &read, NULL));
    EXPECT(p, p->a, UET_READ, UET_ERR_INVALID);
    POST(p->a, .kind = UET_WRITE, .peer = p->to_b, .key = key, .buffer = local, .length = 1);
    EXPECT(p, p->a, UET_WRITE, UET_ERR_INVALID);
    CHECK(memory[0] == 0);
    OK(uet_region_deregister(p->b, region));
    free(memory), free(local);
}

static void atomics(const struct pair *p) {
    uint32_t elements[2] = {40, 50}, operands[2] = {2, 3};
    uet_region region;
    uint64_t key;
    OK(uet_region_register(p->b, elements, sizeof elements, UET_REMOTE_READ | UET_REMOTE_WRITE, &region, &key));
    POST(p->a, .kind = UET_ATOMIC, .peer = p->to_b, .key = key, .atomic = UET_ATOMIC_SUM, .dtype = UET_UINT32,
         .buffer = operands, .length = sizeof operands);
    EXPECT(p, p->a, UET_ATOMIC, UET_OK);
    CHECK(elements[0] == 42 && elements[1] == 53);

    // What each operation makes of 12, with the operand 10 and the comparands 5, 12 and 20.
    const uint32_t comparands[3] = {5, 12, 20}, results[][3] = {
        [UET_ATOMIC_MIN] = {10, 10, 10},              [UET_ATOMIC_MAX] = {12, 12, 12},
        [UET_ATOMIC_SUM] = {22, 22, 22},              [UET_ATOMIC_DIFFERENCE] = {2, 2, 2},
        [UET_ATOMIC_PRODUCT] = {120, 120, 120},       [UET_ATOMIC_LOGICAL_OR] = {1, 1, 1},
        [UET_ATOMIC_LOGICAL_AND] = {1, 1, 1},         [UET_ATOMIC_BIT_OR] = {14, 14, 14},
        [UET_ATOMIC_BIT_AND] = {8, 8, 8},             [UET_ATOMIC_LOGICAL_XOR] = {0, 0, 0},
        [UET_ATOMIC_BIT_XOR] = {6, 6, 6},             [UET_ATOMIC_READ] = {12, 12, 12},
        [UET_ATOMIC_WRITE] = {10, 10, 10},            [UET_ATOMIC_SWAP_IF_EQUAL] = {12, 10, 12},
        [UET_ATOMIC_SWAP_IF_UNEQUAL] = {10, 12, 10},  [UET_ATOMIC_SWAP_IF_AT_MOST] = {10, 10, 12},
        [UET_ATOMIC_SWAP_IF_LESS] = {10, 12, 12},     [UET_ATOMIC_SWAP_IF_AT_LEAST] = {12, 10, 10},
        [UET_ATOMIC_SWAP_IF_GREATER] = {12, 12, 10},  [UET_ATOMIC_MASKED_SWAP] = {14, 6, 14},
    };
    for (uet_atomic_op op = UET_ATOMIC_MIN; op <= UET_ATOMIC_MASKED_SWAP; op++) {
        for (int i = 0; i < 3; i++) {
            elements[1] = 12;
            POST(p->a, .kind = UET_FETCH, .peer = p->to_b, .key = key, .offset = 4, .atomic = op,
                 .dtype = UET_UINT32, .operand = 10, .comparand = comparands[i]);
            CHECK(EXPECT(p, p->a, UET_FETCH, UET_OK).data == 12 && elements[1] == results[op][i]);
        }
    }
    OK(uet_region_deregister(p->b, region));
}

static void batches(const struct pair *p) {
    uet_operation batch[] = {
        {.kind = UET_RECV, .context = 0, .tag = 1},
        {.kind = UET_SEND, .peer = p->to_b + 1000},
        {.kind = 77},
        {.kind = UET_RECV, .context = 3, .tag = 2, .timeout_ms = 1},
    };
    uet_operation_id ids[4];
    FAILS(uet_post_batch(p->a, batch, 4, ids), UET_ERR_INVALID, "is unknown");
    CHECK(ids[0] != 0 && ids[1] == 0 && ids[2] == 0 && ids[3] != 0);
    OK(uet_post_batch(p->a, NULL, 0, NULL));
    CHECK(EXPECT(p, p->a, UET_RECV, UET_ERR_TIMEOUT).context == 3);

    // Each entry of one poll has its own sentence.
    uet_completion done[4];
    size_t count;
    OK(uet_cancel(p->a, ids[0]));
    uet_region region;
    OK(uet_region_register(p->a, ids, sizeof ids, UET_LOCAL_WRITE, &region, NULL));
    POST(p->a, .kind = UET_RECV, .buffer = ids, .length = 1, .region = region);
    OK(uet_region_deregister(p->a, region));
    OK(uet_endpoint_wait(p->a, done, 4, -1, &count));
    CHECK(count == 2 && strcmp(done[0].error, "the operation was cancelled") == 0);
    CHECK(done[1].status == UET_ERR_CANCELLED && strstr(done[1].error, "deregistered"));
    OK(uet_endpoint_wait(p->a, done, 4, 1, &count));
    CHECK(count == 0);
}

// Returns once some of a large transfer has landed in `got`, but not all.
static void run_until_midway(const struct pair *p, const uint8_t *got) {
    while (got[SMALL] == 0 && got[SMALL + 1] == 0) {
        progress(p->a);
        progress(p->b);
    }
    CHECK(got[LARGE - 1] == 0 && got[LARGE - 2] == 0);
}

static void cancelling(const struct pair *p) {
    uet_operation_id send, receive;
    OK(uet_post(p->b, OP(.kind = UET_RECV), &receive));
    FAILS(uet_cancel(p->a, receive), UET_ERR_NOT_FOUND, "not this endpoint's");
    OK(uet_cancel_unmatched(p->b, receive));
    FAILS(uet_cancel(p->b, receive), UET_ERR_NOT_FOUND, "ended already");
    FAILS(uet_cancel(p->b, 0), UET_ERR_NOT_FOUND, "ended already");
    EXPECT(p, p->b, UET_RECV, UET_ERR_CANCELLED);

    for (int cancels_send = 0; cancels_send < 2; cancels_send++) {
        uint8_t *sent = pattern(LARGE, 0), *got = calloc(LARGE, 1);
        OK(uet_post(p->b, OP(.kind = UET_RECV, .buffer = got, .length = LARGE), &receive));
        OK(uet_post(p->a, OP(.kind = UET_SEND, .peer = p->to_b, .buffer = sent, .length = LARGE), &send));
        run_until_midway(p, got);
        FAILS(uet_cancel_unmatched(p->b, receive), UET_ERR_NOT_FOUND, "still unmatched");
        OK(cancels_send ? uet_cancel(p->a, send) : uet_cancel(p->b, receive));
        free(cancels_send ? sent : got);
        EXPECT(p, p->a, UET_SEND, cancels_send ? UET_ERR_CANCELLED : UET_ERR_ABORTED);
        EXPECT(p, p->b, UET_RECV, cancels_send ? UET_ERR_ABORTED : UET_ERR_CANCELLED);
        free(cancels_send ? got : sent);
    }
}

static void deregistering_midway(const struct pair *p) {
    for (int at_target = 0; at_target < 2; at_target++) {
        uint8_t *sent = pattern(LARGE, 0), *got = calloc(LARGE, 1);
        uet_region source, target;
        uint64_t key;
        OK(uet_region_register(p->a, sent, LARGE, 0, &source, NULL));
        OK(uet_region_register(p->b, got, LARGE, UET_REMOTE_WRITE, &target, &key));
        POST(p->a, .kind = UET_WRITE, .peer = p->to_b, .key = key, .buffer = sent, .length = LARGE,
             .region = source);
        run_until_midway(p, got);
        OK(at_target ? uet_region_deregister(p->b, target) : uet_region_deregister(p->a, source));
        free(at_target ? got : sent);
        EXPECT(p, p->a, UET_WRITE, at_target ? UET_ERR_INVALID : UET_ERR_CANCELLED);
        OK(at_target ? uet_region_deregister(p->a, source) : uet_region_deregister(p->b, target));
        free(at_target ? sent : got);
    }
}

static void wrong_arguments(const struct pair *p) {
    char bytes[16];
    uet_region region, stale;
    uet_completion done;
    size_t count;
    OK(uet_region_register(p->a, bytes, 16, 0, &stale, NULL));
    OK(uet_region_deregister(p->a, stale));
    OK(uet_region_register(p->a, bytes + 4, 8, 0, &region, NULL));
    FAILS(uet_region_deregister(p->a, stale), UET_ERR_INVALID, "no region of this endpoint");
    FAILS(uet_region_deregister(p->b, region), UET_ERR_INVALID, "no region of this endpoint");
    FAILS(uet_region_register(p->a, NULL, 1, 0, &stale, NULL), UET_ERR_INVALID, "start is null");
    FAILS(uet_region_register(p->a, bytes, SIZE_MAX, 0, &stale, NULL), UET_ERR_INVALID, "longer than memory");
    FAILS(uet_region_register(p->a, bytes, 1, 8, &stale, NULL), UET_ERR_INVALID, "no uet_access");
    FAILS(uet_region_register(p->a, bytes, 1, 0, NULL, NULL), UET_ERR_INVALID, "region is null");

    uet_piece five[5] = {0};
    const uet_peer to = p->to_b;
    const struct {
        uet_operation operation;
        const char *words;
    } cases[] = {
        {{0}, "no kind of operation"},
        {{.kind = UET_PEER_LEFT}, "no kind of operation"},
        {{.kind = UET_SEND}, "no peer of this endpoint"},
        {{.kind = UET_SEND, .peer = p->to_a}, "no peer of this endpoint"},
        {{.kind = UET_RECV, .peer = region}, "no peer of this endpoint"},
        {{.kind = UET_SEND, .peer = to, .length = 1}, "buffer is null"},
        {{.kind = UET_SEND, .peer = to, .buffer = bytes, .length = SIZE_MAX}, "longer than memory"},
        {{.kind = UET_SEND, .peer = to, .buffer = bytes + 3, .length = 1, .region = region}, "outside the region"},
        {{.kind = UET_SEND, .peer = to, .buffer = bytes + 5, .length = 8, .region = region}, "outside the region"},
        {{.kind = UET_SEND, .peer = to, .buffer = bytes + 5, .length = SIZE_MAX, .region = region}, "outside"},
        {{.kind = UET_SEND, .peer = to, .buffer = bytes, .region = to}, "no region of this endpoint"},
        {{.kind = UET_READ, .peer = to, .buffer = bytes + 4, .length = 1, .region = region}, "read-only"},
        {{.kind = UET_SEND, .peer = to, .pieces = five, .piece_count = 5}, "at most 4 pieces"},
        {{.kind = UET_SEND, .peer = to, .piece_count = 1}, "pieces is null"},
        {{.kind = UET_SEND, .peer = to, .buffer = bytes, .pieces = five, .piece_count = 1}, "one or the other"},
        {{.kind = UET_SEND, .peer = to, .flags = UET_TRUNCATE}, "do not apply"},
        {{.kind = UET_SEND, .peer = to, .claim = 1}, "only a receive"},
        {{.kind = UET_SEND, .peer = to, .reserved = {[3] = 1}}, "reserved"},
        {{.kind = UET_FETCH, .peer = to}, "no uet_atomic_op"},
        {{.kind = UET_FETCH, .peer = to, .atomic = UET_ATOMIC_SUM, .dtype = 99}, "no uet_dtype"},
        {{.kind = UET_CONNECT}, "address is null"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        uet_operation_id id = 1;
        FAILS(uet_post(p->a, &cases[i].operation, &id), UET_ERR_INVALID, cases[i].words);
        CHECK(id == 0);
    }
    FAILS(uet_post(p->a, NULL, NULL), UET_ERR_INVALID, "operation is null");
    FAILS(uet_post_batch(p->a, OP(.kind = UET_RECV), 1, NULL), UET_ERR_INVALID, "ids is null");
    FAILS(uet_peek(p->a, OP(.kind = UET_SEND), &done), UET_ERR_INVALID, "give a UET_RECV");
    FAILS(uet_claim(p->a, OP(.kind = UET_RECV), &done, NULL), UET_ERR_INVALID, "claim is null");
    FAILS(uet_peer_remove(p->a, p->to_a), UET_ERR_INVALID, "no peer of this endpoint");
    FAILS(uet_endpoint_poll(p->a, NULL, 1, &count), UET_ERR_INVALID, "completions is null");
    FAILS(uet_endpoint_wait(p->a, &done, 0, -1, &count), UET_ERR_INVALID, "no room");
    FAILS(uet_endpoint_poll(p->a, &done, 1, NULL), UET_ERR_INVALID, "count is null");
    FAILS(uet_endpoint_fd(p->a, NULL), UET_ERR_INVALID, "fd is null");
    FAILS(uet_endpoint_open(NULL, NULL), UET_ERR_INVALID, "endpoint is null");
    OK(uet_endpoint_poll(p->a, &done, 1, &count));
    CHECK(count == 0);

    // The protocol checks the rest, so these errors come as completions.
    POST(p->a, .kind = UET_FETCH, .peer = to, .atomic = UET_ATOMIC_BIT_OR, .dtype = UET_FLOAT32);
    EXPECT(p, p->a, UET_FETCH, UET_ERR_INVALID);
    POST(p->a, .kind = UET_ATOMIC, .peer = to, .atomic = UET_ATOMIC_SUM, .dtype = UET_INT32,
         .buffer = bytes, .length = 3);
    EXPECT(p, p->a, UET_ATOMIC, UET_ERR_INVALID);
    OK(uet_region_deregister(p->a, region));
}

static void wrong_endpoints(const struct pair *p) {
    // The second takes the first's place in the library, and must not answer to its handle.
    uet_endpoint closed = open_endpoint(NULL, NULL);
    uet_peer of_closed = add_peer(closed, p->a);
    OK(uet_endpoint_close(closed));
    uet_endpoint successor = open_endpoint(NULL, NULL);
    add_peer(successor, p->a);
    FAILS(uet_peer_remove(successor, of_closed), UET_ERR_INVALID, "no peer of this endpoint");

    const uet_endpoint handles[] = {0, 1, UINT64_MAX, closed, p->to_b};
    for (size_t i = 0; i < sizeof handles / sizeof *handles; i++) {
        char text[UET_ADDRESS_BYTES];
        uet_completion done;
        uint64_t handle;
        size_t count;
        int fd;
#define REFUSED(call, ...) FAILS(call(handles[i], ##__VA_ARGS__), UET_ERR_INVALID, "no open endpoint")
        REFUSED(uet_endpoint_address, text, sizeof text);
        REFUSED(uet_endpoint_fd, &fd);
        REFUSED(uet_endpoint_poll, &done, 1, &count);
        REFUSED(uet_endpoint_wait, &done, 1, -1, &count);
        REFUSED(uet_peer_add, "127.0.0.1", &handle);
        REFUSED(uet_peer_address, p->to_b, text, sizeof text);
        REFUSED(uet_peer_remove, p->to_b);
        REFUSED(uet_region_register, text, 1, 0, &handle, NULL);
        REFUSED(uet_region_deregister, handle);
        REFUSED(uet_post, OP(.kind = UET_RECV), NULL);
        REFUSED(uet_post_batch, OP(.kind = UET_RECV), 1, &handle);
        REFUSED(uet_cancel, 1);
        REFUSED(uet_cancel_unmatched, 1);
        REFUSED(uet_peek, OP(.kind = UET_RECV), &done);
        REFUSED(uet_claim, OP(.kind = UET_RECV), &done, &handle);
        REFUSED(uet_endpoint_close);
    }
    OK(uet_endpoint_close(successor));

    int status;
    pid_t child = fork();
    if (child == 0) {
        FAILS(uet_endpoint_close(p->a), UET_ERR_INVALID, "forked");
        OK(uet_endpoint_close(open_endpoint(NULL, NULL)));
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void descriptor(const struct pair *p) {
    struct pollfd watched = {.events = POLLIN};
    uet_completion done;
    size_t count = 0;
    OK(uet_endpoint_fd(p->b, &watched.fd));
    POST(p->b, .kind = UET_RECV, .tag = 8);
    POST(p->a, .kind = UET_SEND, .peer = p->to_b, .tag = 8);
    // The send may be waiting for its turn, so its own end has to go on too.
    while (count == 0) {
        progress(p->a);
        if (poll(&watched, 1, 1) == 1)
            OK(uet_endpoint_poll(p->b, &done, 1, &count));
    }
    CHECK(done.kind == UET_RECV && done.tag == 8);
    EXPECT(p, p->a, UET_SEND, UET_OK);
}

static void connecting_and_leaving(void) {
    struct pair p = {.a = open_endpoint(NULL, NULL), .b = open_endpoint("UET_ACCEPT_PEERS", "1")};
    char a[UET_ADDRESS_BYTES], b[UET_ADDRESS_BYTES], seen[UET_ADDRESS_BYTES];
    OK(uet_endpoint_address(p.a, a, sizeof a));
    OK(uet_endpoint_address(p.b, b, sizeof b));
    POST(p.b, .kind = UET_CONNECT, .address = a, .timeout_ms = 20);
    CHECK(next(&p, p.b).status < UET_OK);

    POST(p.a, .kind = UET_CONNECT, .address = b);
    p.to_b = EXPECT(&p, p.a, UET_CONNECT, UET_OK).peer;
    p.to_a = EXPECT(&p, p.b, UET_PEER_JOINED, UET_OK).peer;
    OK(uet_peer_address(p.b, p.to_a, seen, sizeof seen));
    CHECK(strcmp(seen, a) == 0);

    uet_completion message;
    uet_claim_id claim;
    POST(p.a, .kind = UET_SEND, .peer = p.to_b, .tag = 1);
    EXPECT(&p, p.a, UET_SEND, UET_OK);
    OK(uet_claim(p.b, OP(.kind = UET_RECV, .tag = 1), &message, &claim));
    POST(p.b, .kind = UET_RECV, .peer = p.to_a, .tag = 2);
    OK(uet_peer_remove(p.a, p.to_b));
    CHECK(EXPECT(&p, p.b, UET_RECV, UET_ERR_PEER).peer == p.to_a);
    CHECK(EXPECT(&p, p.b, UET_PEER_LEFT, UET_OK).peer == p.to_a);
    FAILS(uet_post(p.b, OP(.kind = UET_SEND, .peer = p.to_a), NULL), UET_ERR_PEER, "has left");
    CHECK(uet_last_error_peer() == p.to_a && uet_last_error_rank() == UET_NO_RANK);
    OK(uet_peer_remove(p.b, p.to_a));
    FAILS(uet_post(p.b, OP(.kind = UET_RECV, .claim = claim), NULL), UET_ERR_INVALID, "no claim");
    CHECK(uet_last_error_peer() == 0);
    OK(uet_endpoint_close(p.a));
    OK(uet_endpoint_close(p.b));
}

static void *wait_until_closed(void *endpoint) {
    uet_completion done;
    size_t count;
    uet_status status = uet_endpoint_wait(*(uet_endpoint *)endpoint, &done, 1, -1, &count);
    // A thread that comes only after the endpoint has gone finds a stale handle.
    CHECK(count == 0 && (status == UET_ERR_CLOSED || status == UET_ERR_INVALID));
    return NULL;
}

static void closing_ends_waits(const char *has_thread) {
    uet_endpoint endpoint = open_endpoint("UET_PROGRESS_THREAD", has_thread);
    pthread_t threads[3];
    uet_completion done;
    size_t count;
    for (int i = 0; i < 3; i++)
        CHECK(pthread_create(&threads[i], NULL, wait_until_closed, &endpoint) == 0);
    // This makes it likely that the threads are waiting. The test passes either way.
    OK(uet_endpoint_wait(endpoint, &done, 1, 100, &count));
    OK(uet_endpoint_close(endpoint));
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
}

static void closing_midway(const struct pair *p) {
    uint8_t *sent = pattern(LARGE, 0), *got = calloc(LARGE, 1);
    uet_region region;
    OK(uet_region_register(p->b, got, LARGE, UET_LOCAL_WRITE, &region, NULL));
    POST(p->b, .kind = UET_RECV, .buffer = got, .length = LARGE, .region = region);
    POST(p->a, .kind = UET_SEND, .peer = p->to_b, .buffer = sent, .length = LARGE);
    run_until_midway(p, got);
    OK(uet_endpoint_close(p->b));
    free(got);
    OK(uet_endpoint_close(p->a));
    free(sent);
}

int main(void) {
    alarm(TIME_LIMIT_SECONDS);
    version();
    addresses();
    connecting_and_leaving();
    struct pair pair = open_pair();
    messages(&pair);
    truncation(&pair);
    pieces(&pair);
    peek_and_claim(&pair);
    remote_memory(&pair);
    atomics(&pair);
    batches(&pair);
    cancelling(&pair);
    deregistering_midway(&pair);
    wrong_arguments(&pair);
    wrong_endpoints(&pair);
    descriptor(&pair);
    closing_midway(&pair);
    closing_ends_waits("0");
    closing_ends_waits("1");
    return 0;
}
