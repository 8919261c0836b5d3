// A group of processes: keeping them in step, and making their models equal.
//
// Each collective call starts with a roll call, after all that could fail on one member alone. A
// member that fails later still does its part, and says so at the next one.
#include "train/group.h"

#include "base/options.h"
#include "base/table.h"

#include <nngrad/ops.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

// What each member says at a roll call. The sum of all members' rolls holds every answer.
enum { STATUS, SIGNATURE, WEIGHT, ANSWERS };
enum { LEAVING = -1 }; // a status

static uint64_t hash_bytes(uint64_t hash, const void *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        hash = hash_mix(hash, ((const uint8_t *)data)[i] + 1U);
    return hash;
}

uint64_t hash_type(uint64_t hash, nn_tensor x)
{
    nn_shape shape = nn_shape_of(x);
    return hash_bytes(hash_mix(hash, nn_dtype_of(x) + 1U), shape.sizes,
                      (size_t)shape.rank * sizeof(int64_t));
}

bool transported(nn_group *self, const char *problem)
{
    if (problem)
        fail(self->nn, NN_ERROR_BACKEND, "cannot reach the other processes: %s", problem);
    self->broken |= problem != NULL;
    return !problem;
}

bool sum_now(nn_group *self, double *numbers, int64_t count)
{
    const nn_transport *way = &self->transport;
    return count == 0 || (transported(self, way->start_sum(way->user, numbers, NN_F64, count)) &&
                          transported(self, way->wait(way->user)));
}

static bool broadcast(nn_group *self, void *data, size_t bytes, int32_t from)
{
    return bytes == 0 || transported(self, self->transport.broadcast(self->transport.user, data,
                                                                     (int64_t)bytes, from));
}

void reserve_staging(nn_group *self, size_t bytes)
{
    if (bytes <= self->staging_bytes && self->staging)
        return;
    heap_free(heap_of(self->nn), self->staging);
    self->staging = heap_allocate(heap_of(self->nn), bytes, 1);
    self->staging_bytes = bytes;
}

// ---- Roll calls ---------------------------------------------------------------------------------

static void share_failure(nn_group *self, int32_t rank, nn_status code)
{
    char message[ERROR_MESSAGE_BYTES] = "";
    snprintf(message, sizeof message, "%s", nn_error_message(self->nn));
    if (broadcast(self, message, sizeof message, rank))
        error_set(heap_of(self->nn)->error, code, "rank %d failed: %s", rank, message);
}

static bool answer_roll(nn_group *self, int status, const char *what, uint64_t signature)
{
    int32_t count = self->transport.count;
    double(*roll)[ANSWERS] = memset(self->roll, 0, (size_t)count * sizeof *roll);
    double *own = roll[self->transport.rank];
    own[STATUS] = status;
    own[SIGNATURE] = (double)(hash_bytes(signature, what, strlen(what)) >> 11); // exact in a double
    own[WEIGHT] = self->weight;
    if (!sum_now(self, self->roll, (int64_t)count * ANSWERS))
        return false;
    self->broken = true;
    for (int32_t rank = 0; rank < count; rank++)
        if (roll[rank][STATUS] > 0) {
            share_failure(self, rank, (nn_status)roll[rank][STATUS]);
            return false;
        }
    self->total_weight = 0;
    for (int32_t rank = 0; rank < count && status != LEAVING; rank++) {
        if (roll[rank][STATUS] == LEAVING)
            fail(self->nn, NN_ERROR_STATE, "rank %d has left the group", rank);
        else if (roll[rank][SIGNATURE] != roll[0][SIGNATURE] && roll[0][STATUS] != LEAVING)
            fail(self->nn, NN_ERROR_ARGUMENT, "ranks 0 and %d differ in %s", rank, what);
        self->total_weight += roll[rank][WEIGHT];
    }
    self->broken = nn_failed(self->nn);
    return !self->broken;
}

bool roll_call(nn_group *self, const char *what, uint64_t signature)
{
    if (self->broken)
        fail(self->nn, NN_ERROR_STATE, "the group has failed, or this process has left it");
    return !self->broken && answer_roll(self, (int)nn_error_code(self->nn), what, signature);
}

// ---- Life ---------------------------------------------------------------------------------------

void nn_group_leave(nn_group *group)
{
    if (!group || group->closed)
        return;
    nn_status code = nn_error_code(group->nn);
    if (!group->broken)
        answer_roll(group, code ? (int)code : LEAVING, "", 0);
    group->transport.close(group->transport.user);
    group->broken = group->closed = true;
}

// Only with its context, since optimizers point to it.
static void destroy_owned(owned *link)
{
    nn_group *self = (nn_group *)link;
    nn_group_leave(self);
    owned_remove(self->nn, link);
    heap_free(heap_of(self->nn), self->staging);
    free(self);
}

// Its memory comes straight from the C library, since even a failed context has to answer the roll.
nn_group *nn_group_create(nn_context *nn, const nn_transport *transport)
{
    nn_transport way = {0};
    sized_read(&way, sizeof way, transport);
    bool complete = way.start_sum && way.wait && way.broadcast && way.close && way.rank >= 0 &&
                    way.rank < way.count;
    nn_group *self = complete && nn
                         ? calloc(1, sizeof *self + (size_t)way.count * ANSWERS * sizeof(double))
                         : NULL;
    call c = call_begin(nn, "group_create");
    if (self) {
        *self = (nn_group){.nn = nn, .transport = way, .weight = 1, .roll = (double *)(self + 1)};
        if (roll_call(self, "the calls that they make", 0))
            owned_add(nn, &self->link, destroy_owned);
    } else if (complete) {
        fail(nn, NN_ERROR_MEMORY, "out of host memory");
    } else {
        fail(nn, NN_ERROR_ARGUMENT,
             "the transport lacks a function, or its rank is not below its count");
    }
    if (call_end(c) == NN_OK)
        return self;
    if (way.close)
        way.close(way.user);
    free(self);
    return NULL;
}

int32_t nn_group_rank(const nn_group *group)
{
    return group ? group->transport.rank : 0;
}

int32_t nn_group_size(const nn_group *group)
{
    return group ? group->transport.count : 1;
}

// ---- Shares, and numbers on the host ------------------------------------------------------------

nn_status nn_group_set_weight(nn_group *group, double weight)
{
    if (!group)
        return NN_OK;
    if (!(weight >= 0 && isfinite(weight)))
        return fail(group->nn, NN_ERROR_ARGUMENT,
                    "group: a share must be finite and not negative, but is %g", weight);
    group->weight = weight;
    return nn_error_code(group->nn);
}

int64_t nn_group_share(nn_group *group, int64_t count, int64_t *first)
{
    int64_t rank = nn_group_rank(group);
    int64_t takers = count / 2 < nn_group_size(group) ? count / 2 : nn_group_size(group);
    takers = takers > 1 ? takers : 1;
    int64_t each = count / takers;
    int64_t left_over = count % takers;
    if (first)
        *first = rank < takers ? rank * each + (rank < left_over ? rank : left_over) : count;
    int64_t own = count < 0 ? count : rank < takers ? each + (rank < left_over) : 0;
    return nn_group_set_weight(group, (double)own) == NN_OK ? own : 0;
}

nn_status nn_group_sum(nn_group *group, double *numbers, int64_t count)
{
    if (!group)
        return NN_OK;
    call c = call_begin(group->nn, "group_sum");
    if (count < 0 || (count > 0 && !numbers))
        fail(c.nn, NN_ERROR_ARGUMENT, "the numbers are NULL, or their count is negative");
    if (roll_call(group, "what they sum", (uint64_t)count))
        sum_now(group, numbers, count);
    return call_end(c);
}

nn_status nn_group_agree(nn_group *group, const char *what, const void *data, size_t bytes)
{
    if (!group)
        return NN_OK;
    call c = call_begin(group->nn, "group");
    if (!what || (bytes > 0 && !data))
        fail(c.nn, NN_ERROR_ARGUMENT, "the name or the data is NULL");
    roll_call(group, what ? what : "", data ? hash_bytes(0, data, bytes) : 0);
    return call_end(c);
}

// ---- Variables ----------------------------------------------------------------------------------

static size_t bytes_of(nn_tensor x)
{
    return (size_t)nn_element_count(x) * nn_dtype_size(nn_dtype_of(x));
}

static void copy_from_first(nn_group *self, nn_tensor variable, size_t bytes)
{
    if (self->transport.rank == 0)
        nn_to_data(variable, self->staging, bytes);
    if (broadcast(self, self->staging, bytes, 0) && self->transport.rank > 0)
        nn_assign(variable, nn_from_data(self->nn, self->staging, nn_dtype_of(variable),
                                         nn_shape_of(variable)));
}

// In f64, so that a narrower value which all members share stays as it is.
static void average(nn_group *self, nn_tensor variable, int64_t count)
{
    double *wide = self->staging;
    float *narrow = (float *)(wide + count);
    nn_to_f64(variable, wide, count);
    if (!sum_now(self, wide, count))
        return;
    for (int64_t i = 0; i < count; i++)
        narrow[i] = (float)(wide[i] /= self->transport.count);
    nn_dtype dtype = nn_dtype_of(variable);
    nn_tensor mean = dtype == NN_F64 ? nn_from_f64(self->nn, wide, nn_shape_of(variable))
                                     : nn_from_f32(self->nn, narrow, nn_shape_of(variable));
    nn_assign(variable, nn_cast(mean, dtype));
}

static void make_equal(nn_group *self, const char *what, nn_state *state, bool averages_buffers)
{
    uint64_t signature = 0;
    int32_t count = nn_state_count(state);
    for (int32_t i = 0; i < count; i++) {
        const char *name = nn_state_name(state, i);
        signature =
            hash_type(hash_bytes(signature, name, strlen(name)), nn_state_variable(state, i));
    }
    bool in_step = roll_call(self, what, signature);
    for (int32_t i = 0; in_step && i < count; i++) {
        nn_scope scope = nn_scope_begin(self->nn);
        nn_tensor variable = nn_state_variable(state, i);
        int64_t elements = nn_element_count(variable);
        bool averages = averages_buffers && !nn_state_is_parameter(state, i) &&
                        nn_dtype_is_float(nn_dtype_of(variable));
        size_t bytes =
            averages ? (size_t)elements * (sizeof(double) + sizeof(float)) : bytes_of(variable);
        reserve_staging(self, bytes);
        in_step = roll_call(self, what, bytes);
        if (in_step && averages)
            average(self, variable, elements);
        else if (in_step)
            copy_from_first(self, variable, bytes);
        nn_scope_end(scope);
    }
    nn_state_destroy(state);
}

// Rank 0 goes on as a single process would.
static void split_random_numbers(nn_group *self)
{
    uint32_t state[4] = {0};
    nn_to_data(nn_random_state(self->nn), state, sizeof state);
    if (!roll_call(self, "the calls that they make", sizeof state) ||
        !broadcast(self, state, sizeof state, 0))
        return;
    state[3] += (uint32_t)self->transport.rank * 0x9E3779B9U; // the seed's high half
    nn_assign(nn_random_state(self->nn), nn_from_data(self->nn, state, NN_I32, NN_SHAPE(4)));
}

static void require_same_context(nn_group *self, const char *name, const nn_context *owner)
{
    if (owner != self->nn)
        fail(self->nn, NN_ERROR_ARGUMENT, "the %s is NULL, or belongs to another context", name);
}

nn_status nn_group_join(nn_group *group, nn_layer *model, nn_optimizer *optimizer)
{
    if (!group)
        return NN_OK;
    call c = call_begin(group->nn, "group_join");
    require_same_context(group, "model", nn_layer_context(model));
    require_same_context(group, "optimizer", nn_optimizer_context(optimizer));
    if (optimizer && nn_optimizer_rule(optimizer) == NN_LBFGS)
        fail(c.nn, NN_ERROR_UNSUPPORTED, "L-BFGS cannot be shared: each line search would differ");
    make_equal(group, "their models", nn_layer_state(model), false);
    make_equal(group, "their optimizers", nn_optimizer_state(optimizer), false);
    split_random_numbers(group);
    if (!nn_failed(c.nn))
        nn_set_gradient_combiner(optimizer, average_gradients, group);
    return call_end(c);
}

nn_status nn_group_synchronize(nn_group *group, nn_layer *model)
{
    if (!group)
        return NN_OK;
    call c = call_begin(group->nn, "group_synchronize");
    require_same_context(group, "model", nn_layer_context(model));
    make_equal(group, "their models", nn_layer_state(model), true);
    return call_end(c);
}
