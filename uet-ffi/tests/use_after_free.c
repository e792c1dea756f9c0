// Wrong on purpose: it frees the buffer of a posted receive, which the library then writes. tools/check-sanitizer
// runs it to prove that such a fault would be seen.
#include "support.h"

int main(void) {
    alarm(TIME_LIMIT_SECONDS);
    struct pair pair = open_pair();
    char *buffer = malloc(6);
    POST(pair.b, .kind = UET_RECV, .buffer = buffer, .length = 6);
    free(buffer);
    POST(pair.a, .kind = UET_SEND, .peer = pair.to_b, .buffer = "hello", .length = 6);
    EXPECT(&pair, pair.b, UET_RECV, UET_OK);
    return 0;
}
