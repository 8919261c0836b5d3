// Data-parallel training: several processes that train one model, each on its share of a batch.
//
// nngrad/mpi.h makes a group from an MPI communicator. A NULL group is a single process, for which
// every call here does nothing, so one program serves for both.
//
// A call marked "collective" must be made by every member, in the same order. If a member has
// failed, has left or makes another call, it fails on all with a message that says so, and the
// group is of no more use. So that nobody waits for ever, a member whose context has failed must
// still make its next collective call, or leave.
#ifndef NNGRAD_GROUP_H
#define NNGRAD_GROUP_H

#include <nngrad/train.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct nn_group nn_group;

// How the members reach each other. Each function returns NULL, or says why it failed.
typedef struct nn_transport {
    size_t size;
    void *user;
    int32_t rank;
    int32_t count;
    // Starts to replace f32 or f64 numbers by their sums over all members, who all get the same
    // bits. At most NN_TRANSPORT_SUMS are under way at once; they end in order, one for each
    // `wait`.
    const char *(*start_sum)(void *user, void *numbers, nn_dtype dtype, int64_t count);
    const char *(*wait)(void *user);
    const char *(*broadcast)(void *user, void *data, int64_t bytes, int32_t from);
    void (*close)(void *user);
} nn_transport;

#define NN_TRANSPORT_SUMS 8

// Collective. The context owns the group, and the group the transport. Returns NULL on failure,
// and has then closed the transport.
NN_API nn_group *nn_group_create(nn_context *nn, const nn_transport *transport);

// Collective: waits until the others leave too, or learn that this one has. Destroying the context
// does the same.
NN_API void nn_group_leave(nn_group *group);

NN_API int32_t nn_group_rank(const nn_group *group); // from 0
NN_API int32_t nn_group_size(const nn_group *group);

// Collective. Gives every member the model and the optimizer's state of rank 0, and random numbers
// of its own, which follow from rank 0's. From then on each step of the optimizer is collective,
// and uses the mean of the members' gradients, weighted by their shares. A compiled step may hold
// the accumulation or the update, but not both: call nn_gradient between the two.
NN_API nn_status nn_group_join(nn_group *group, nn_layer *model, nn_optimizer *optimizer);

// Which of a batch's `count` samples are this member's: returns their number, and sets `first`.
// That number is also its weight in the steps that follow, which is right for a loss that is the
// mean over its samples. A member with none accumulates nothing, but still applies the gradients.
// Batch norm cannot learn from one sample, so a small batch goes to fewer members, two to each.
NN_API int64_t nn_group_share(nn_group *group, int64_t count, int64_t *first);

// Sets the weight directly, such as to the number of tokens that count. The default is 1.
NN_API nn_status nn_group_set_weight(nn_group *group, double weight);

// Collective. Makes the members' models equal, before an evaluation or a checkpoint. Float buffers,
// such as batch norm's running statistics, become their mean. All else becomes rank 0's, since
// devices of different kinds round differently.
NN_API nn_status nn_group_synchronize(nn_group *group, nn_layer *model);

// Collective. Replaces numbers on the host, such as metrics, by their sums over all members.
NN_API nn_status nn_group_sum(nn_group *group, double *numbers, int64_t count);

// Collective. Fails unless all members pass the same bytes; `what` names them in the message.
NN_API nn_status nn_group_agree(nn_group *group, const char *what, const void *data, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
