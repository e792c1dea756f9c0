// Serves the pages of a file to clients that come and go, from one epoll loop and with no other thread.
//
//   cc -o page_server page_server.c $(pkg-config --cflags --libs uet)
//   ./page_server serve FILE                    prints its address, and serves until SIGINT or SIGTERM
//   ./page_server fetch ADDRESS FIRST COUNT     writes COUNT pages, from page FIRST, to standard output
//
// A client sends one request, and the server answers with the pages in chunks, one message at a time. A full
// chunk is above 1 MiB, so it waits for the client's receive: a slow client holds back only its own transfer.
// The server keeps nothing for a client. What remains of a transfer is in the context of its current send.
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <uet.h>
#include <unistd.h>

enum { PAGE_BYTES = 64 << 10, CHUNK_PAGES = 32, POSTED_RECEIVES = 16, POLL_ROOM = 64 };
enum { REQUEST_TAG = 1, PAGES_TAG = 2 };

// The pages from `first` up to, but not including, `end`. It is also the request, as it goes on the wire.
struct range {
    uint32_t first, end;
};

static void fail(const char *what, const char *why) {
    fprintf(stderr, "page_server: %s: %s\n", what, why);
    exit(1);
}

static void check(uet_status status, const char *what) {
    if (status != UET_OK)
        fail(what, uet_last_error());
}

static void check_system(int succeeded, const char *what) {
    if (!succeeded)
        fail(what, strerror(errno));
}

// How many pages the first chunk of a range has.
static uint32_t chunk_pages(struct range range) {
    uint32_t pages = range.end - range.first;
    return pages < CHUNK_PAGES ? pages : CHUNK_PAGES;
}

// The server

struct server {
    uet_endpoint endpoint;
    char *pool;
    uint32_t pool_pages;
    uet_region region;
    struct range requests[POSTED_RECEIVES];
    unsigned long joined, left;
};

static void open_endpoint(struct server *server) {
    uet_config *config;
    check(uet_config_new(&config), "settings");
    check(uet_config_set(config, "UET_ACCEPT_PEERS", "1"), "settings");
    check(uet_config_set(config, "UET_PROGRESS_THREAD", "0"), "settings");
    check(uet_endpoint_open(config, &server->endpoint), "opening the endpoint");
    uet_config_free(config);
}

static void map_pool(struct server *server, const char *path) {
    struct stat about;
    int file = open(path, O_RDONLY);
    check_system(file >= 0 && fstat(file, &about) == 0, path);
    if (about.st_size < PAGE_BYTES || about.st_size / PAGE_BYTES > UINT32_MAX)
        fail(path, "its size is out of range: give a file of 1 to 4,294,967,295 pages of 64 KiB");
    server->pool_pages = about.st_size / PAGE_BYTES;
    size_t bytes = (size_t)server->pool_pages * PAGE_BYTES;
    server->pool = mmap(NULL, bytes, PROT_READ, MAP_SHARED, file, 0);
    check_system(server->pool != MAP_FAILED, path);
    close(file);
    // With no access flags, nothing can write the pool, and peers get only what the server sends them.
    check(uet_region_register(server->endpoint, server->pool, bytes, 0, &server->region, NULL), path);
}

static void post_receive(struct server *server, uint64_t slot) {
    uet_operation receive = {
        .kind = UET_RECV,
        .context = slot,
        .peer = UET_ANY_PEER,
        .tag = REQUEST_TAG,
        .buffer = &server->requests[slot],
        .length = sizeof server->requests[slot],
    };
    check(uet_post(server->endpoint, &receive, NULL), "posting a receive");
}

static void log_unsent(struct range range, const char *why) {
    fprintf(stderr, "pages %u to %u were not delivered: %s\n", range.first, range.end, why);
}

static void send_chunk(struct server *server, uet_peer client, struct range range) {
    uet_operation send = {
        .kind = UET_SEND,
        .context = (uint64_t)range.first << 32 | range.end,
        .peer = client,
        .tag = PAGES_TAG,
        .buffer = server->pool + (size_t)range.first * PAGE_BYTES,
        .length = (size_t)chunk_pages(range) * PAGE_BYTES,
        .region = server->region,
    };
    // The client may have gone since it asked, which is no reason for the server to stop.
    if (uet_post(server->endpoint, &send, NULL) != UET_OK)
        log_unsent(range, uet_last_error());
}

static void on_request(struct server *server, const uet_completion *done) {
    struct range range = server->requests[done->context];
    post_receive(server, done->context);
    if (done->status != UET_OK) {
        fprintf(stderr, "a request was not received: %s\n", done->error);
        return;
    }
    // An empty message refuses a request.
    if (done->length != sizeof range || range.first > range.end || range.end > server->pool_pages)
        range = (struct range){0, 0};
    send_chunk(server, done->peer, range);
}

static void on_chunk_sent(struct server *server, const uet_completion *done) {
    struct range range = {.first = done->context >> 32, .end = (uint32_t)done->context};
    if (done->status != UET_OK) {
        log_unsent(range, done->error);
        return;
    }
    range.first += chunk_pages(range);
    if (range.first < range.end)
        send_chunk(server, done->peer, range);
}

// The descriptor stays readable while there is more to do, so one poll for each wake-up is enough.
static void poll_endpoint(struct server *server) {
    uet_completion done[POLL_ROOM];
    size_t count;
    check(uet_endpoint_poll(server->endpoint, done, POLL_ROOM, &count), "polling");
    for (size_t i = 0; i < count; i++) {
        switch (done[i].kind) {
        case UET_RECV:
            on_request(server, &done[i]);
            break;
        case UET_SEND:
            on_chunk_sent(server, &done[i]);
            break;
        case UET_PEER_JOINED:
            server->joined++;
            break;
        case UET_PEER_LEFT:
            // Messages of the client's that no receive has taken would otherwise stay in memory.
            check(uet_peer_remove(server->endpoint, done[i].peer), "removing a client");
            server->left++;
            break;
        }
    }
}

static int open_stop_signals(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    check_system(sigprocmask(SIG_BLOCK, &signals, NULL) == 0, "blocking signals");
    int fd = signalfd(-1, &signals, SFD_CLOEXEC);
    check_system(fd >= 0, "signalfd");
    return fd;
}

static void watch(int epoll, int fd) {
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
    check_system(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0, "epoll_ctl");
}

static void serve(const char *path) {
    struct server server = {0};
    open_endpoint(&server);
    map_pool(&server, path);
    for (uint64_t slot = 0; slot < POSTED_RECEIVES; slot++)
        post_receive(&server, slot);

    int epoll = epoll_create1(EPOLL_CLOEXEC), signal_fd = open_stop_signals(), endpoint_fd;
    check_system(epoll >= 0, "epoll_create1");
    check(uet_endpoint_fd(server.endpoint, &endpoint_fd), "the endpoint's descriptor");
    watch(epoll, endpoint_fd);
    watch(epoll, signal_fd);

    char address[UET_ADDRESS_BYTES];
    check(uet_endpoint_address(server.endpoint, address, sizeof address), "the endpoint's address");
    printf("%s\n", address);
    fflush(stdout);

    for (;;) {
        struct epoll_event event;
        int ready = epoll_wait(epoll, &event, 1, -1);
        check_system(ready >= 0 || errno == EINTR, "epoll_wait");
        if (ready == 1 && event.data.fd == signal_fd)
            break;
        poll_endpoint(&server);
    }

    // Closing gives back the pool and the receives' buffers.
    check(uet_endpoint_close(server.endpoint), "closing");
    munmap(server.pool, (size_t)server.pool_pages * PAGE_BYTES);
    printf("%lu clients joined, and %lu left\n", server.joined, server.left);
}

// The client

// Posts an operation, and waits for it to succeed. There is never another under way.
static uet_completion run(uet_endpoint endpoint, uet_operation operation, const char *what) {
    uet_completion done;
    size_t count;
    check(uet_post(endpoint, &operation, NULL), what);
    do
        check(uet_endpoint_wait(endpoint, &done, 1, -1, &count), what);
    while (count == 0 || done.kind != operation.kind);
    if (done.status != UET_OK)
        fail(what, done.error);
    return done;
}

static void fetch(const char *address, struct range range) {
    static char chunk[CHUNK_PAGES * PAGE_BYTES];
    // The client keeps the progress thread, which answers the server while `fwrite` blocks.
    uet_endpoint endpoint;
    check(uet_endpoint_open(NULL, &endpoint), "opening the endpoint");
    uet_peer server = run(endpoint, (uet_operation){.kind = UET_CONNECT, .address = address}, "connecting").peer;

    uet_operation request = {
        .kind = UET_SEND, .peer = server, .tag = REQUEST_TAG, .buffer = &range, .length = sizeof range};
    uet_operation receive = {
        .kind = UET_RECV, .peer = server, .tag = PAGES_TAG, .buffer = chunk, .length = sizeof chunk};
    run(endpoint, request, "asking for pages");
    int is_refused = 0;
    while (range.first < range.end && !is_refused) {
        size_t bytes = run(endpoint, receive, "receiving pages").length;
        check_system(fwrite(chunk, 1, bytes, stdout) == bytes && fflush(stdout) == 0, "standard output");
        is_refused = bytes == 0;
        range.first += chunk_pages(range);
    }
    // Closing tells the server at once. It would notice a mere exit only after UET_PEER_TIMEOUT.
    check(uet_endpoint_close(endpoint), "closing");
    if (is_refused)
        fail("the server refused", "its file does not have all those pages: ask for fewer");
}

static int parse_number(const char *text, uint32_t *number) {
    char *end;
    unsigned long long value = strtoull(text, &end, 10);
    *number = value;
    return end != text && *end == '\0' && value <= UINT32_MAX;
}

int main(int argc, char **argv) {
    uint32_t first, count;
    if (argc == 3 && strcmp(argv[1], "serve") == 0) {
        serve(argv[2]);
    } else if (argc == 5 && strcmp(argv[1], "fetch") == 0 && parse_number(argv[3], &first) &&
               parse_number(argv[4], &count) && count > 0 && count <= UINT32_MAX - first) {
        fetch(argv[2], (struct range){first, first + count});
    } else {
        fprintf(stderr, "usage: page_server serve FILE\n       page_server fetch ADDRESS FIRST COUNT\n");
        return 2;
    }
    return 0;
}
