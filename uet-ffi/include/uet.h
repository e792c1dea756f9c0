// Ultra Ethernet Transport in userspace, with collectives on top. `make header` generates this file.
//
// A function that can fail returns a uet_status, and uet_last_error() then gives the cause and the remedy.
// Any thread may use a handle, but only one at a time a request, and none a handle that is being freed.
// Pointers must be null or valid; null is an error wherever it is not said to mean something.

#ifndef UET_H
#define UET_H

#include <stddef.h>
#include <stdint.h>

// As the source of a receive: whichever rank sends first.
#define UET_ANY_RANK 4294967295

// The length of a ticket.
#define UET_TICKET_BYTES 2048

// The version of this header. A later library with the same soname has all that it declares.
#define UET_VERSION_MAJOR 0

#define UET_VERSION_MINOR 1

#define UET_VERSION_PATCH 0

// The three as one number, which grows with every release.
#define UET_VERSION (((UET_VERSION_MAJOR * 1000000) + (UET_VERSION_MINOR * 1000)) + UET_VERSION_PATCH)

// A rank-to-be, for a program that has its own way to exchange a few bytes among its processes.
typedef struct uet_candidate uet_candidate;

// One rank of a group.
typedef struct uet_comm uet_comm;

// Settings that take the place of the environment's.
typedef struct uet_config uet_config;

// An operation that has been started. Its buffers are the library's until it has ended or been freed.
typedef struct uet_request uet_request;

// What became of a call. Errors are negative, and later versions may add some.
typedef int32_t uet_status;

// A type of element.
typedef uint32_t uet_dtype;

// A reduction, with or without UET_PRECISE.
typedef uint32_t uet_op;

// A message that has been received.
typedef struct {
  // The sender.
  uint32_t rank;
  // How many elements it had.
  size_t count;
} uet_message;

// It succeeded.
#define UET_OK 0

// The request has not ended yet.
#define UET_PENDING 1

// A setting or an argument is wrong.
#define UET_ERR_INVALID -1

// The operating system refused something.
#define UET_ERR_SYSTEM -2

// The group could not be formed.
#define UET_ERR_RENDEZVOUS -3

// A rank died or cannot be reached.
#define UET_ERR_PEER -4

// Ranks made different calls, or a message does not fit its receive.
#define UET_ERR_MISMATCH -5

// An operation outlasted UET_TIMEOUT.
#define UET_ERR_TIMEOUT -6

// The group was aborted, here or on another rank.
#define UET_ERR_ABORTED -7

// The group was closed first.
#define UET_ERR_CLOSED -8

// A fault of the library's. Please report it.
#define UET_ERR_INTERNAL -9

#define UET_INT8 0

#define UET_UINT8 1

#define UET_INT16 2

#define UET_UINT16 3

#define UET_INT32 4

#define UET_UINT32 5

#define UET_INT64 6

#define UET_UINT64 7

#define UET_FLOAT16 8

#define UET_BFLOAT16 9

#define UET_FLOAT32 10

#define UET_FLOAT64 11

#define UET_SUM 0

#define UET_PRODUCT 1

#define UET_MIN 2

#define UET_MAX 3

#define UET_AVERAGE 4

#define UET_BIT_AND 5

#define UET_BIT_OR 6

#define UET_BIT_XOR 7

// Or it in to reduce in the order of the ranks, and 16-bit floats in 32 bits.
#define UET_PRECISE 256

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Every rank gets the reduction of `count` elements. In place: `input == output`.
//
// Like every operation it blocks if `request` is null, and else starts it.
uet_status uet_allreduce(const uet_comm *comm,
                         const void *input,
                         void *output,
                         size_t count,
                         uet_dtype dtype,
                         uet_op op,
                         uet_request **request);

// The input has `count` elements for each rank, which gets their reduction. In place: `output` is this
// rank's part of `input`, whose other parts are then overwritten.
uet_status uet_reduce_scatter(const uet_comm *comm,
                              const void *input,
                              void *output,
                              size_t count,
                              uet_dtype dtype,
                              uet_op op,
                              uet_request **request);

// The output gets `count` elements from each rank. In place: `input` is this rank's part of `output`.
uet_status uet_allgather(const uet_comm *comm,
                         const void *input,
                         void *output,
                         size_t count,
                         uet_dtype dtype,
                         uet_request **request);

// Every rank gets the root's `count` elements. Only the root needs an input. In place: `input == output`.
uet_status uet_broadcast(const uet_comm *comm,
                         const void *input,
                         void *output,
                         size_t count,
                         uet_dtype dtype,
                         uint32_t root,
                         uet_request **request);

// The root gets the reduction, and only it needs an output. In place: `input == output`.
uet_status uet_reduce(const uet_comm *comm,
                      const void *input,
                      void *output,
                      size_t count,
                      uet_dtype dtype,
                      uet_op op,
                      uint32_t root,
                      uet_request **request);

// uet_allgather for the root, and only it needs an output.
uet_status uet_gather(const uet_comm *comm,
                      const void *input,
                      void *output,
                      size_t count,
                      uet_dtype dtype,
                      uint32_t root,
                      uet_request **request);

// The root's input has `count` elements for each rank, and only it needs one. In place: `output` is the
// root's part of `input`.
uet_status uet_scatter(const uet_comm *comm,
                       const void *input,
                       void *output,
                       size_t count,
                       uet_dtype dtype,
                       uint32_t root,
                       uet_request **request);

// Each rank sends `count` elements to each. In place: `input == output`.
uet_status uet_alltoall(const uet_comm *comm,
                        const void *input,
                        void *output,
                        size_t count,
                        uet_dtype dtype,
                        uet_request **request);

// uet_alltoall with unequal parts, end to end: `sent` and `received` have a count for each rank.
uet_status uet_alltoallv(const uet_comm *comm,
                         const void *input,
                         const size_t *sent,
                         void *output,
                         const size_t *received,
                         uet_dtype dtype,
                         uet_request **request);

// Ends once every rank has started it.
uet_status uet_barrier(const uet_comm *comm, uet_request **request);

// Sends a message of under 4 GiB. It ends once the other rank has all of it.
uet_status uet_send(const uet_comm *comm,
                    const void *data,
                    size_t count,
                    uet_dtype dtype,
                    uint32_t to,
                    uint32_t tag,
                    uet_request **request);

// Receives the next message with this tag, of up to `count` elements. `message` may be null, and must be
// if there is a request: uet_wait then gives it.
uet_status uet_recv(const uet_comm *comm,
                    void *buffer,
                    size_t count,
                    uet_dtype dtype,
                    uint32_t from,
                    uint32_t tag,
                    uet_message *message,
                    uet_request **request);

// Makes settings that are so far the environment's.
uet_status uet_config_new(uet_config **config);

// Sets what the environment variable `name` would, such as RANK or UET_TIMEOUT. An empty value unsets it.
uet_status uet_config_set(uet_config *config, const char *name, const char *value);

// Frees settings, or null. What was made with them does not need them.
void uet_config_free(uet_config *config);

// Meets the other ranks at MASTER_ADDR, and blocks until all have come. A null `config` is the environment.
uet_status uet_comm_join(const uet_config *config, uet_comm **comm);

// Opens the network, and writes UET_TICKET_BYTES to `ticket` for all ranks to have. A null `config` is the environment.
uet_status uet_candidate_new(const uet_config *config,
                             uint8_t *ticket,
                             uet_candidate **candidate);

// Takes the `size` ranks' tickets, end to end and in order, and blocks until all have joined.
// It frees the candidate, even if it fails.
uet_status uet_candidate_join(uet_candidate *candidate,
                              uint32_t rank,
                              uint32_t size,
                              const uint8_t *tickets,
                              uet_comm **comm);

// Frees a candidate that will not join, or null.
void uet_candidate_free(uet_candidate *candidate);

// This rank's number from 0, or UINT32_MAX for null.
uint32_t uet_comm_rank(const uet_comm *comm);

// How many ranks there are, or 0 for null.
uint32_t uet_comm_size(const uet_comm *comm);

// The group of these ranks, numbered in this order. Only they call it, and it sends nothing.
uet_status uet_comm_subgroup(const uet_comm *comm, const uint32_t *ranks, size_t count, uet_comm **subgroup);

// A collective that makes a subgroup of the ranks of each colour, ordered by key and then by rank.
uet_status uet_comm_split(const uet_comm *comm, uint32_t colour, int32_t key, uet_comm **subgroup);

// Writes counters and who is being waited for as JSON, with a final zero. Unless it is null, `needed` gets
// the room that this takes; if `room` is less, that is an error.
uet_status uet_comm_status(const uet_comm *comm, char *json, size_t room, size_t *needed);

// Fails every operation of the group, now and later, on every rank. It ends other threads' waits.
uet_status uet_comm_abort(const uet_comm *comm, const char *reason);

// Waits until all ranks have closed the group, and checks that they made the same calls.
// It frees the handle, even if it fails.
uet_status uet_comm_close(uet_comm *comm);

// Leaves the group and frees the handle, or null. Requests that have not ended fail, and must still be freed.
void uet_comm_free(uet_comm *comm);

// The message of this thread's latest error, valid until its next. It is never null.
const char *uet_last_error(void);

// The UET_VERSION of the library that is running. If it is less than the header's, calls may be missing.
uint32_t uet_version(void);

// Waits for up to `timeout_ms`, or without limit if that is negative. Returns UET_PENDING if the time is up,
// and else the operation's result, as often as it is asked. For a receive, `message` may be other than null.
uet_status uet_wait(uet_request *request, int64_t timeout_ms, uet_message *message);

// uet_wait with no time.
uet_status uet_test(uet_request *request, uet_message *message);

// Frees a request, or null. One that has not ended is cancelled at once, which for a collective fails its group.
void uet_request_free(uet_request *request);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* UET_H */
