// Posting and completing allocate nothing in steady state. It counts by standing in for glibc's allocator.
#include "support.h"

enum { BYTES = 20000, ROUNDS_PER_WINDOW = 100, MAX_WINDOWS = 50 };

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

static size_t allocations;

void *malloc(size_t size) { return allocations++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return allocations++, __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return allocations++, __libc_realloc(old, size); }
int posix_memalign(void **place, size_t alignment, size_t size) {
    return allocations++, (*place = __libc_memalign(alignment, size)) == NULL;
}

static uint8_t sent[BYTES], got[BYTES], exposed[BYTES];

static void one_round(const struct pair *p, uint64_t key) {
    uet_piece pieces[] = {{sent, 8, 0}, {sent + 8, BYTES - 8, 0}};
    uet_operation batch[] = {
        {.kind = UET_SEND, .peer = p->to_b, .pieces = pieces, .piece_count = 2},
        {.kind = UET_WRITE, .peer = p->to_b, .key = key, .buffer = sent, .length = BYTES},
        {.kind = UET_FETCH, .peer = p->to_b, .key = key, .atomic = UET_ATOMIC_SUM, .dtype = UET_UINT64},
    };
    uet_operation_id ids[3];
    POST(p->b, .kind = UET_RECV, .buffer = got, .length = BYTES);
    OK(uet_post_batch(p->a, batch, 3, ids));
    for (int i = 0; i < 3; i++)
        OK(next(p, p->a).status);
    EXPECT(p, p->b, UET_RECV, UET_OK);
    POST(p->a, .kind = UET_READ, .peer = p->to_b, .key = key, .buffer = got, .length = BYTES);
    EXPECT(p, p->a, UET_READ, UET_OK);
    OK(uet_post(p->b, OP(.kind = UET_RECV), ids));
    OK(uet_cancel(p->b, ids[0]));
    EXPECT(p, p->b, UET_RECV, UET_ERR_CANCELLED);
}

int main(void) {
    alarm(TIME_LIMIT_SECONDS);
    struct pair pair = open_pair();
    uet_region region;
    uint64_t key;
    OK(uet_region_register(pair.b, exposed, BYTES, UET_REMOTE_READ | UET_REMOTE_WRITE, &region, &key));
    // The library's allocations must be among those that are counted.
    CHECK(allocations > 0);

    // A table may grow once whenever the timing changes, so steady state is the first window in which none does.
    // An allocation for each operation would spoil every window.
    for (int window = 0; window < MAX_WINDOWS && allocations > 0; window++) {
        allocations = 0;
        for (int round = 0; round < ROUNDS_PER_WINDOW; round++)
            one_round(&pair, key);
    }
    CHECK(allocations == 0);
    OK(uet_endpoint_close(pair.a));
    OK(uet_endpoint_close(pair.b));
    return 0;
}
