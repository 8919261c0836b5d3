// Running a plan, and waiting for the device.
#include "runtime/run.h"

void release_results(nn_context *nn, plan *self)
{
    for (int32_t i = 0; i < self->result_count; i++) {
        pool_release(&nn->pool, self->results[i]);
        self->results[i] = NULL;
    }
}

static void find_suspicion(const nn_context *nn, plan *self)
{
    self->is_suspect = self->is_counted;
    self->suspect_run = (int32_t)((uint32_t)nn->counted_runs + 1);
    for (int32_t i = 0; i < self->leaf_count; i++) {
        const storage *leaf = self->leaves[i];
        if (leaf->suspect && (!self->is_suspect || is_later_run(leaf->run, self->suspect_run))) {
            self->is_suspect = true;
            self->suspect_run = leaf->run;
        }
    }
}

static bool bind_buffers(nn_context *nn, plan *self)
{
    if (!pool_admits(&nn->pool, self->run_bytes))
        return false;
    nn_buffer **slot = self->buffers;
    for (int32_t i = 0; i < self->leaf_count; i++)
        *slot++ = self->leaves[i]->buffer;
    for (int32_t i = 0; i < self->result_count; i++) {
        self->results[i] = pool_acquire(&nn->pool, self->result_bytes[i]);
        if (!self->results[i])
            return false;
        *slot++ = self->results[i]->buffer;
    }
    for (int32_t i = 0; i < self->constant_count; i++)
        *slot++ = self->constants[i]->buffer;
    if (!pool_reserve_arena(&nn->pool, self->chunk_bytes, self->chunk_count))
        return false;
    for (int32_t i = 0; i < self->chunk_count; i++)
        *slot++ = nn->pool.arena.items[i].buffer;
    return true;
}

static void bind_scalars(plan *self, const nn_number *scalars)
{
    for (int32_t i = 0; i < self->work.scalar_count; i++) {
        const scalar_source *source = &self->scalar_sources[i];
        self->scalars[i] = number_convert(scalars[source->ordinal], source->from, source->to);
        if (source->factor != 1)
            self->scalars[i].integer *= source->factor;
    }
}

static void report_times(nn_context *nn, const plan *self, const nn_plan *piece,
                         const double *seconds)
{
    int32_t first = (int32_t)(piece->launches - self->work.launches);
    for (int32_t i = 0; i < piece->launch_count && nn->profile; i++) {
        char text[DESCRIPTION_BYTES];
        nn_kernel_time time;
        describe_launch(nn, self, first + i, text, sizeof text, &time);
        time.seconds = seconds[i];
        nn->profile(nn->profile_user, &time);
    }
}

static bool launch_all(nn_context *nn, plan *self, const plan_piece *piece, double *seconds)
{
    device *target = &nn->device;
    nn_run run = {sizeof run, self->buffers, self->scalars, seconds};
    nn_status status = NN_ERROR_INTERRUPTED;
    if (!atomic_load_explicit(&target->interrupted, memory_order_relaxed)) {
        nn->may_have_fault = nn->may_have_fault || self->can_fault;
        status = target->plugin.run(target->queue, piece->prepared, &run);
    }
    if (status != NN_ERROR_INTERRUPTED)
        return device_check(target, status);
    atomic_store(&target->interrupted, false);
    error_set(&nn->error, status, "interrupted by nn_interrupt");
    return false;
}

static bool run_launches(nn_context *nn, plan *self, const plan_piece *piece)
{
    double *seconds = NULL;
    if (nn->profile)
        seconds = heap_allocate(&nn->memory, (size_t)piece->work.launch_count, sizeof *seconds);
    bool ran = is_usable(nn) && launch_all(nn, self, piece, seconds);
    nn->counters.launches += ran ? piece->work.launch_count : 0;
    if (ran && seconds)
        report_times(nn, self, &piece->work, seconds);
    if (seconds)
        heap_free(&nn->memory, seconds);
    return ran;
}

static bool call_host(nn_context *nn, const plan *self, host_call *host)
{
    for (int32_t i = 0; i < host->operand_count; i++) {
        host_place place = host->places[i];
        host->buffers[i] =
            place.slot == NN_NONE ? NULL : part_of_buffer(self->buffers[place.slot], place.offset);
    }
    if (host->loop)
        return run_loop(nn, self, host);
    host->args.op->run_on_host(&host->args);
    return is_usable(nn);
}

bool run_bound_plan(nn_context *nn, plan *self, const nn_number *scalars)
{
    bind_scalars(self, scalars);
    for (const plan_piece *piece = self->pieces; piece < self->pieces + self->piece_count; piece++)
        if ((piece->is_prepared && !run_launches(nn, self, piece)) ||
            (piece->host && !call_host(nn, self, piece->host)))
            return false;
    return true;
}

bool run_plan(nn_context *nn, plan *self, const nn_number *scalars)
{
    find_suspicion(nn, self);
    bool ran = is_usable(nn) && bind_buffers(nn, self) && run_bound_plan(nn, self, scalars);
    if (ran) {
        nn->counted_runs = self->is_counted ? self->suspect_run : nn->counted_runs;
        nn->counters.runs++;
    } else {
        release_results(nn, self);
    }
    return ran;
}

storage *take_result(nn_context *nn, const plan *self, int32_t target, bool is_output)
{
    storage *result = self->results[self->target_results[target]];
    if (is_output && self->is_suspect)
        pool_suspect(&nn->pool, result, self->suspect_run);
    return storage_retain(result);
}

bool wait_for_device(nn_context *nn)
{
    device *target = &nn->device;
    nn_fault fault = {.size = sizeof fault};
    if (!device_check(target, target->plugin.finish(target->queue, &fault)))
        return false;
    nn->may_have_fault = false;
    if (fault.found &&
        !device_check(target, target->plugin.read(target->queue, &nn->counted_runs,
                                                  nn->sound_runs->buffer, sizeof nn->counted_runs)))
        return false;
    pool_judge_suspects(&nn->pool, nn->counted_runs);
    fault_source source = fault_source_of(nn, fault.tag);
    if (fault.found && source.explain)
        source.explain(&nn->error, source.origin, fault.index, fault.bound);
    else if (fault.found)
        error_set(&nn->error, NN_ERROR_INDEX, "%s: index %lld is out of range for size %lld",
                  source.origin, (long long)fault.index, (long long)fault.bound);
    return !fault.found;
}
