// Running a loop: the host starts one plan of the body after another. It waits for the device only
// to learn a count that was computed there, or whether to stop.
#include "plan/loop.h"

#include "runtime/run.h"

#include <inttypes.h>
#include <string.h>

static bool read_now(nn_context *nn, void *to, nn_buffer *from, int64_t bytes)
{
    device *target = &nn->device;
    return device_check(target, target->plugin.read(target->queue, to, from, bytes)) &&
           wait_for_device(nn);
}

// NN_NONE on failure.
static int64_t count_trips(nn_context *nn, const plan *outer, const host_call *host)
{
    const loop_plan *self = host->loop;
    int32_t last = self->form.parameter_count;
    int64_t count = self->count;
    if (self->count_scalar != NN_NONE) {
        count = outer->scalars[self->count_scalar].integer;
    } else if (self->form.is_counted && host->buffers[last]) {
        const tensor_type *type = &host->args.input_type[last];
        union {
            int32_t narrow;
            int64_t wide;
        } read = {0};
        if (!read_now(nn, &read, host->buffers[last], type_bytes(type)))
            return NN_NONE;
        count = type->dtype == NN_I32 ? read.narrow : read.wide;
    }
    if (count >= 0 && count <= self->form.steps)
        return count;
    error_set(&nn->error, NN_ERROR_INDEX,
              "%s: the count is %" PRId64 ", and must be from 0 to the %" PRId64 " steps",
              host->args.origin, count, self->form.steps);
    return NN_NONE;
}

// Into the outputs, from the operands that start at `first`.
static bool copy_states(nn_context *nn, const host_call *host, int32_t first)
{
    device *target = &nn->device;
    for (int32_t i = 0; i < host->loop->form.state_count; i++) {
        nn_buffer *to = host->args.output[i];
        if (to &&
            !device_check(target, target->plugin.copy(target->queue, to, host->buffers[first + i],
                                                      type_bytes(&host->args.output_type[i]))))
            return false;
    }
    return true;
}

static bool run_body(nn_context *nn, const plan *outer, const host_call *host,
                     const body_plan *body, int64_t row, bool is_odd)
{
    plan *work = body->work;
    int32_t first_constant = work->leaf_count + work->result_count;
    for (int32_t slot = 0; slot < work->work.slot_count; slot++) {
        const slot_source *source = &body->slots[slot];
        int32_t operand = source->operands[is_odd];
        if (operand == NN_NONE)
            work->buffers[slot] = work->constants[slot - first_constant]->buffer;
        else
            work->buffers[slot] = part_of_buffer(host->buffers[operand], row * source->row_bytes);
    }
    for (int32_t i = 0; i < body->scalar_count; i++) {
        int32_t source = body->scalar_sources[i];
        body->scalars[i] = source == NN_NONE ? (nn_number){.integer = row} : outer->scalars[source];
    }
    return run_bound_plan(nn, work, body->scalars);
}

// A run's first row is a multiple of its trips, in either direction.
static const body_plan *next_body(const loop_plan *self, int64_t left)
{
    const body_plan *body = self->bodies;
    while (self->form.reverse ? left % body->trips != 0 : left < body->trips)
        body++;
    return body;
}

static void clear_other_rows(const host_call *host, int64_t made)
{
    const loop_form *form = &host->loop->form;
    for (int32_t i = 0; i < form->root_count; i++) {
        if (!host->loop->clears[i])
            continue;
        int64_t row_bytes = type_bytes(&host->args.output_type[i]) / form->steps;
        memset(part_of_buffer(host->args.output[i], made * row_bytes), 0,
               (size_t)((form->steps - made) * row_bytes));
    }
}

bool run_loop(nn_context *nn, const plan *outer, const host_call *host)
{
    const loop_plan *self = host->loop;
    int64_t count = count_trips(nn, outer, host);
    if (count == NN_NONE || !copy_states(nn, host, 0))
        return false;
    int32_t made = 0;
    bool is_odd = false;
    for (uint8_t stops = false; made < count && !stops; is_odd = !is_odd) {
        const body_plan *body = next_body(self, count - made);
        int64_t row = self->form.reverse ? count - made - body->trips : made;
        if (!run_body(nn, outer, host, body, row, is_odd) ||
            (self->form.stops && !read_now(nn, &stops, host->buffers[body->stop], sizeof stops)))
            return false;
        made += body->trips;
    }
    if (is_odd && !copy_states(nn, host, host->args.input_count + host->args.output_count))
        return false;
    clear_other_rows(host, made);
    device *target = &nn->device;
    nn_buffer *trips = host->args.output[self->form.state_count];
    return !trips ||
           device_check(target, target->plugin.write(target->queue, trips, &made, sizeof made));
}
