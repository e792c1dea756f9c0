// Ultra Ethernet Transport in userspace, with collectives on top. `make header` generates this file.
//
// A function that can fail returns a uet_status, and uet_last_error() then gives the cause and the remedy.
// Any thread may use a handle, but only one at a time a request, and none a handle that is being freed.
// That rule is for pointers. Endpoints and their parts have integer handles, which every call checks, and
// which are never 0.
// Pointers must be null or valid; null is an error wherever it is not said to mean something.

#ifndef UET_H
#define UET_H

#include <stddef.h>
#include <stdint.h>

// As the source of a receive: whichever rank sends first.
#define UET_ANY_RANK 4294967295

// Room for any address as text, with its final zero.
#define UET_ADDRESS_BYTES 512

// The most pieces that an operation can have.
#define UET_MAX_PIECES 4

// The length of a ticket.
#define UET_TICKET_BYTES 2048

// What uet_last_error_rank returns for an error that is about no rank.
#define UET_NO_RANK 4294967295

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

// Sends and receives messages, and reads and writes its peers' memory. Any thread may use it at any time.
typedef uint64_t uet_endpoint;

// Another endpoint, as one endpoint knows it.
typedef uint64_t uet_peer;

// What an operation does, or what a completion reports. Later versions may add kinds of event.
typedef uint32_t uet_kind;

// Flags of an operation or a completion.
typedef uint32_t uet_flags;

// Memory that is registered with an endpoint.
typedef uint64_t uet_region;

// One piece of an operation's memory. The fields are those of uet_operation.
typedef struct {
  void *buffer;
  size_t length;
  uet_region region;
} uet_piece;

// A message that uet_claim has set aside.
typedef uint64_t uet_claim_id;

// What an atomic makes of the target's element `t`, given an operand `o` and for some a comparand `c`.
typedef uint32_t uet_atomic_op;

// Something to post. Start from zeros, and set the fields that its kind uses. The struct, its list of pieces
// and its address are read only while it is being posted.
typedef struct {
  uet_kind kind;
  uet_flags flags;
  // Any number, which the completion gives back.
  uint64_t context;
  uet_peer peer;
  // The local memory, of under 4 GiB. It is the library's until the operation has ended.
  void *buffer;
  size_t length;
  // 0, or a region that contains the buffer. The range is then checked, and deregistering ends the operation.
  uet_region region;
  // In place of those three: up to UET_MAX_PIECES pieces, taken end to end.
  const uet_piece *pieces;
  size_t piece_count;
  uint64_t tag;
  uint64_t ignore;
  // 0, or the message that a receive is to take, in place of `peer`, `tag` and `ignore`.
  uet_claim_id claim;
  // See UET_WITH_DATA.
  uint64_t data;
  uint64_t key;
  // In bytes from the start of the peer's region.
  uint64_t offset;
  uet_atomic_op atomic;
  uet_dtype dtype;
  // An element's bits, in the low bytes.
  uint64_t operand;
  uint64_t comparand;
  const char *address;
  // Channels to a peer take turns, so a small message on one does not wait for a large transfer on another.
  // Messages keep their order only within a channel.
  uint32_t channel;
  // It fails with UET_ERR_TIMEOUT after this long. With 0 it waits for as long as its peer lives.
  uint32_t timeout_ms;
  // For later versions. It must be zeros.
  uint64_t reserved[4];
} uet_operation;

// A posted operation, for cancelling it.
typedef uint64_t uet_operation_id;

// The end of an operation, whose memory is the caller's again; or an event about a peer.
typedef struct {
  uet_kind kind;
  // UET_OK, or why the operation failed. Its buffer may then be partly written.
  uet_status status;
  // What the operation was posted with. An event has 0.
  uint64_t context;
  // The other end, or 0 if it is not known.
  uet_peer peer;
  // The message's tag. For UET_IMMEDIATE, the key of the region that was written.
  uint64_t tag;
  // The bytes that were sent, received, written or read. A truncated message has its true length.
  size_t length;
  // The data that came with a message or a write, or the bits that UET_FETCH found.
  uint64_t data;
  // The cause of a failure and the remedy, or else "". It is valid until this thread next polls or waits on
  // any endpoint.
  const char *error;
  // UET_WITH_DATA and UET_UNTAGGED, as the sender gave them.
  uet_flags flags;
  // For later versions.
  uint32_t reserved[5];
} uet_completion;

// What may be done with a region, as flags. Its own endpoint may always read it.
typedef uint32_t uet_access;

// Sends the buffer to `peer` with `tag`. It ends once the peer has all of it, which for a message above 1 MiB
// means once the peer has posted its receive.
#define UET_SEND 1

// Receives one message from `peer` whose tag equals `tag` in all bits but those of `ignore`.
#define UET_RECV 2

// Writes the buffer to `offset` in the region of `peer` that has `key`. It ends once all has landed.
#define UET_WRITE 3

// Fills the buffer from there.
#define UET_READ 4

// Applies `atomic` to as many elements of `dtype` there as the buffer has operands, atomically for each.
#define UET_ATOMIC 5

// Applies `atomic` to one element there, with `operand` and `comparand`. The completion's `data` is what it was.
#define UET_FETCH 6

// Waits for a peer's write with UET_WITH_DATA to have landed in any region.
#define UET_IMMEDIATE 7

// Becomes a peer of the endpoint at `address`, which must accept peers. The completion has the new peer.
#define UET_CONNECT 8

// An event: a peer has connected to this endpoint. It comes before anything from that peer.
#define UET_PEER_JOINED 9

// An event: a connected peer has closed or died. It comes after the failures of that peer's operations.
// Its whole messages can still be received, until uet_peer_remove drops them.
#define UET_PEER_LEFT 10

// A send or a write carries `data` to the peer's completion.
#define UET_WITH_DATA 1

// A message has no tag. Only a receive with this flag takes it.
#define UET_UNTAGGED 2

// A receive takes the start of a message that is too long for it, and ends with UET_ERR_TRUNCATED while the
// send succeeds. Without it both end with UET_ERR_MISMATCH.
#define UET_TRUNCATE 4

// As the peer of a receive: whichever sends first.
#define UET_ANY_PEER 0

// Its own endpoint may receive and read into it.
#define UET_LOCAL_WRITE 1

// Peers may read it. With UET_REMOTE_WRITE, they may also use UET_FETCH.
#define UET_REMOTE_READ 2

// Peers may write it and use UET_ATOMIC. It includes UET_LOCAL_WRITE.
#define UET_REMOTE_WRITE 4

// It succeeded.
#define UET_OK 0

// The request has not ended yet, or no message has arrived yet.
#define UET_PENDING 1

// A setting or an argument is wrong.
#define UET_ERR_INVALID -1

// The operating system refused something.
#define UET_ERR_SYSTEM -2

// The group could not be formed.
#define UET_ERR_RENDEZVOUS -3

// A rank or a peer died, left or cannot be reached.
#define UET_ERR_PEER -4

// Ranks made different calls, or a message does not fit its receive.
#define UET_ERR_MISMATCH -5

// An operation outlasted UET_TIMEOUT, or its own timeout.
#define UET_ERR_TIMEOUT -6

// The group was aborted, here or on another rank; or a peer abandoned a message midway.
#define UET_ERR_ABORTED -7

// The group or the endpoint was closed first.
#define UET_ERR_CLOSED -8

// A fault of the library's. Please report it.
#define UET_ERR_INTERNAL -9

// The operation was cancelled, or its region was deregistered.
#define UET_ERR_CANCELLED -10

// A receive with UET_TRUNCATE took only the start of a longer message.
#define UET_ERR_TRUNCATED -11

// There is no such operation to cancel.
#define UET_ERR_NOT_FOUND -12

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

// `o` if it is less.
#define UET_ATOMIC_MIN 1

// `o` if it is greater.
#define UET_ATOMIC_MAX 2

// `t + o`.
#define UET_ATOMIC_SUM 3

// `t - o`.
#define UET_ATOMIC_DIFFERENCE 4

// `t * o`.
#define UET_ATOMIC_PRODUCT 5

// 1 if either is not 0.
#define UET_ATOMIC_LOGICAL_OR 6

// 1 if neither is 0.
#define UET_ATOMIC_LOGICAL_AND 7

// `t | o`, of integers.
#define UET_ATOMIC_BIT_OR 8

// `t & o`, of integers.
#define UET_ATOMIC_BIT_AND 9

// 1 if exactly one is 0.
#define UET_ATOMIC_LOGICAL_XOR 10

// `t ^ o`, of integers.
#define UET_ATOMIC_BIT_XOR 11

// `t`, unchanged.
#define UET_ATOMIC_READ 12

// `o`.
#define UET_ATOMIC_WRITE 13

// `o` if `c == t`.
#define UET_ATOMIC_SWAP_IF_EQUAL 14

// `o` if `c != t`.
#define UET_ATOMIC_SWAP_IF_UNEQUAL 15

// `o` if `c <= t`.
#define UET_ATOMIC_SWAP_IF_AT_MOST 16

// `o` if `c < t`.
#define UET_ATOMIC_SWAP_IF_LESS 17

// `o` if `c >= t`.
#define UET_ATOMIC_SWAP_IF_AT_LEAST 18

// `o` if `c > t`.
#define UET_ATOMIC_SWAP_IF_GREATER 19

// `(t & c) ^ o`, of integers.
#define UET_ATOMIC_MASKED_SWAP 20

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

// Opens an endpoint with no peers. A null `config` is the environment. UET_IFNAME and UET_PORT say where it
// listens, UET_ACCEPT_PEERS=1 lets others connect to it, and UET_PROGRESS_THREAD=0 leaves all progress to
// uet_endpoint_poll and uet_endpoint_wait.
uet_status uet_endpoint_open(const uet_config *config, uet_endpoint *endpoint);

// Writes the text that peers need to reach this endpoint, with a final zero. It has no spaces.
uet_status uet_endpoint_address(uet_endpoint endpoint, char *address, size_t room);

// Ends all operations with no completions, deregisters all regions, and tells the peers, which usually takes a
// round trip. All memory is then the caller's again. Other threads' waits end with an error.
uet_status uet_endpoint_close(uet_endpoint endpoint);

// Makes a peer known, and sends nothing. The other end must add this one too; if it cannot, post UET_CONNECT
// instead. An IP address alone stands for another implementation of UET.
uet_status uet_peer_add(uet_endpoint endpoint, const char *address, uet_peer *peer);

// Writes a peer's address, as its own uet_endpoint_address does.
uet_status uet_peer_address(uet_endpoint endpoint, uet_peer peer, char *address, size_t room);

// Forgets a peer, and its messages that have not been received. Its operations fail, and no others.
// For a peer that has left or been removed already, it only drops those messages.
uet_status uet_peer_remove(uet_endpoint endpoint, uet_peer peer);

// Starts an operation, whose one completion goes to the endpoint's queue. If this call fails, there is no
// completion. Unless it is null, `id` gets what uet_cancel needs, or 0 after an error.
uet_status uet_post(uet_endpoint endpoint, const uet_operation *operation, uet_operation_id *id);

// Posts `count` operations in order, so that they share a lock and system calls. Each gets its entry of `ids`,
// which is 0 if it was refused. That does not stop the others, and the call returns the first such error.
uet_status uet_post_batch(uet_endpoint endpoint,
                          const uet_operation *operations,
                          size_t count,
                          uet_operation_id *ids);

// Ends an operation at once: its memory is the caller's again, and its completion has UET_ERR_CANCELLED.
// A message that was under way fails at its other end too. Returns UET_ERR_NOT_FOUND if it has ended already.
uet_status uet_cancel(uet_endpoint endpoint, uet_operation_id id);

// uet_cancel for a receive that no message has matched yet, so that none is lost, as MPI_Cancel needs. For any
// other it returns UET_ERR_NOT_FOUND, and the operation goes on and keeps its memory.
uet_status uet_cancel_unmatched(uet_endpoint endpoint,
                                uet_operation_id id);

// Describes the message that `receive` would take if it were posted now, or returns UET_PENDING if there is none.
// The receive needs no buffer.
uet_status uet_peek(uet_endpoint endpoint,
                    const uet_operation *receive,
                    uet_completion *message);

// uet_peek that also sets the message aside. Only a receive that has `claim` takes it, and one must.
uet_status uet_claim(uet_endpoint endpoint,
                     const uet_operation *receive,
                     uet_completion *message,
                     uet_claim_id *claim);

// Makes a bounded amount of progress, and takes up to `room` entries from the queue, oldest first. `count` gets
// how many, which may be 0. It never sleeps. An operation's failure is in its entry, and not this call's result.
uet_status uet_endpoint_poll(uet_endpoint endpoint,
                             uet_completion *completions,
                             size_t room,
                             size_t *count);

// uet_endpoint_poll that waits for an entry for up to `timeout_ms`, or without limit if that is negative.
// If the time is up first, `count` gets 0.
uet_status uet_endpoint_wait(uet_endpoint endpoint,
                             uet_completion *completions,
                             size_t room,
                             int64_t timeout_ms,
                             size_t *count);

// Gives a descriptor for epoll, poll or select, which is readable when uet_endpoint_poll has something to do.
// If it is edge-triggered, poll until the count is 0 before waiting again. Never read or close it.
uet_status uet_endpoint_fd(uet_endpoint endpoint, int *fd);

// Registers any `length` bytes, which must stay valid until the region is deregistered or the endpoint closed.
// Nothing is pinned or copied, and the program may go on using them. Unless it is null, `key` gets what a peer
// needs to reach them.
uet_status uet_region_register(uet_endpoint endpoint,
                               void *start,
                               size_t length,
                               uet_access access,
                               uet_region *region,
                               uint64_t *key);

// Ends a region at once. Operations that name it fail with UET_ERR_CANCELLED, peers' operations on it fail too,
// and the memory is the caller's again.
uet_status uet_region_deregister(uet_endpoint endpoint,
                                 uet_region region);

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

// Leaves the group and frees the handle, or null. Sends get up to 30 s to be received. Other requests that have not
// ended fail. All must still be freed.
void uet_comm_free(uet_comm *comm);

// The message of this thread's latest error, valid until its next. It is never null.
const char *uet_last_error(void);

// The rank that this thread's latest error is about, or UET_NO_RANK: the one that died, left, aborted or
// disagreed. It is its number in the whole job, even if a subgroup had the error.
uint32_t uet_last_error_rank(void);

// The peer of an endpoint that this thread's latest error is about, or 0.
uet_peer uet_last_error_peer(void);

// The UET_VERSION of the library that is running. If it is less than the header's, calls may be missing.
uint32_t uet_version(void);

// Waits for up to `timeout_ms`, or without limit if that is negative. Returns UET_PENDING if the time is up,
// and else the operation's result, as often as it is asked. `message` may be null. For anything but a receive
// it gets UET_NO_RANK and a count of 0.
uet_status uet_wait(uet_request *request, int64_t timeout_ms, uet_message *message);

// uet_wait for whichever of `count` requests ends first. They may belong to different groups. `index` gets that
// request's position, or SIZE_MAX if none has ended. Null entries are skipped, so a loop can free the request
// that has ended, put null in its place and call again.
uet_status uet_wait_any(uet_request *const *requests,
                        size_t count,
                        int64_t timeout_ms,
                        size_t *index,
                        uet_message *message);

// uet_wait with no time.
uet_status uet_test(uet_request *request, uet_message *message);

// Frees a request, or null. One that has not ended is cancelled at once, which for a collective fails its group.
void uet_request_free(uet_request *request);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* UET_H */
