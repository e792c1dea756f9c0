// What the tests of endpoints share: checks, and two endpoints on loopback that one thread drives.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uet.h>
#include <unistd.h>

#define CHECK(holds) ((holds) ? (void)0 : failed(__FILE__, __LINE__, #holds))
#define OK(call) CHECK((call) == UET_OK)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(uet_last_error(), words))
#define OP(...) (&(uet_operation){__VA_ARGS__})
#define POST(endpoint, ...) OK(uet_post(endpoint, OP(__VA_ARGS__), NULL))

// It only turns a hang into a failure.
enum { TIME_LIMIT_SECONDS = 300 };

static inline void failed(const char *file, int line, const char *check) {
    fprintf(stderr, "%s:%d: %s\nThe last error: %s\n", file, line, check, uet_last_error());
    exit(1);
}

// Neither end has a progress thread, so nothing happens between a test's calls.
struct pair {
    uet_endpoint a, b;
    uet_peer to_b, to_a;
};

static inline uet_config *loopback_config(void) {
    uet_config *config;
    OK(uet_config_new(&config));
    OK(uet_config_set(config, "UET_IFNAME", "127.0.0.1/32"));
    OK(uet_config_set(config, "UET_PEER_TIMEOUT", "300"));
    return config;
}

// `name` is a setting to change, or null.
static inline uet_endpoint open_endpoint(const char *name, const char *value) {
    uet_config *config = loopback_config();
    uet_endpoint endpoint;
    OK(uet_config_set(config, "UET_PROGRESS_THREAD", "0"));
    if (name)
        OK(uet_config_set(config, name, value));
    OK(uet_endpoint_open(config, &endpoint));
    uet_config_free(config);
    return endpoint;
}

static inline uet_peer add_peer(uet_endpoint endpoint, uet_endpoint other) {
    char address[UET_ADDRESS_BYTES];
    uet_peer peer;
    OK(uet_endpoint_address(other, address, sizeof address));
    OK(uet_peer_add(endpoint, address, &peer));
    return peer;
}

static inline struct pair open_pair(void) {
    uet_endpoint a = open_endpoint(NULL, NULL), b = open_endpoint(NULL, NULL);
    return (struct pair){a, b, add_peer(a, b), add_peer(b, a)};
}

// Peeking makes progress and leaves the queue alone.
static inline void progress(uet_endpoint endpoint) {
    uet_completion message;
    CHECK(uet_peek(endpoint, OP(.kind = UET_RECV, .tag = 0xDEAD0000), &message) == UET_PENDING);
}

// The next entry of one end's queue. Both ends make progress until there is one.
static inline uet_completion next(const struct pair *pair, uet_endpoint endpoint) {
    uet_completion done;
    size_t count = 0;
    while (count == 0) {
        progress(endpoint == pair->a ? pair->b : pair->a);
        OK(uet_endpoint_poll(endpoint, &done, 1, &count));
    }
    return done;
}

static inline uet_completion expect_at(const char *file, int line, uet_completion done, uet_kind kind,
                                       uet_status status) {
    if (done.kind != kind || done.status != status || (status == UET_OK) != (done.error[0] == '\0')) {
        fprintf(stderr, "%s:%d: kind %u ended with %d: %s\n", file, line, done.kind, done.status, done.error);
        exit(1);
    }
    return done;
}

#define EXPECT(pair, endpoint, kind, status) expect_at(__FILE__, __LINE__, next(pair, endpoint), kind, status)

// Buffers are on the heap and exactly as long as is needed, so that AddressSanitizer sees any stray access.
static inline uint8_t *pattern(size_t length, unsigned seed) {
    uint8_t *bytes = malloc(length);
    for (size_t i = 0; i < length; i++)
        bytes[i] = (i + seed) % 251;
    return bytes;
}

static inline int has_pattern(const uint8_t *bytes, size_t length, unsigned seed) {
    for (size_t i = 0; i < length; i++)
        if (bytes[i] != (i + seed) % 251)
            return 0;
    return 1;
}
