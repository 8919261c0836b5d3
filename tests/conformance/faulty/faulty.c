// The example plugin with one fault, named by FAULT: proof that nnconform can fail.
//
// Most faults are made by changing a copy of each launch, and giving that to the sound plugin.
#include "example.h"
#include "proxy/launch.h"

#include <fenv.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

// The example's entry point, renamed by the build.
const nn_plugin *sound_plugin_entry(void);

static const nn_plugin *sound;

static bool fault_is(const char *name)
{
    const char *fault = getenv("FAULT");
    return fault && !strcmp(fault, name);
}

// ---- Faults in kernels --------------------------------------------------------------------------

static int64_t *last_size(nn_shape *domain)
{
    return &domain->sizes[domain->rank - 1];
}

static void drop_tail(launch_copy *copy)
{
    int64_t *size = last_size(&copy->programs[0].domain);
    *size -= *size > 16 && *size % 16 == 1;
}

static void ignore_stride(launch_copy *copy)
{
    for (nn_view *view = copy->views; view < copy->views + copy->view_count; view++)
        if (view->strides[view->rank - 1] == 2)
            view->strides[view->rank - 1] = 1;
}

// Buffers are multiples of 64 bytes, so this stays inside them, and nothing but a guard notices.
static void write_past_end(launch_copy *copy)
{
    nn_shape *domain = &copy->programs[0].domain;
    bool dense = domain->rank == 1;
    for (const nn_view *view = copy->views; view < copy->views + copy->view_count; view++)
        dense &= view->strides[0] == 1 && view->dtype == NN_F32 && view->offset % 16 == 0;
    domain->sizes[0] += dense && domain->sizes[0] % 16 != 0;
}

static void ignore_shift(launch_copy *copy)
{
    for (int i = 0; i < copy->view_count; i++)
        copy->views[i].shift = NN_NONE;
}

static void overwrite(launch_copy *copy)
{
    copy->attributes[1].integer = 0;
}

static void reverse_axis(nn_view *view, int64_t axis)
{
    view->offset += (view->sizes[axis] - 1) * view->strides[axis];
    view->strides[axis] = -view->strides[axis];
}

static void let_first_win(launch_copy *copy)
{
    reverse_axis(&copy->views[0], copy->attributes[0].integer);
    reverse_axis(&copy->views[1], copy->attributes[0].integer);
}

static void drop_last_product(launch_copy *copy)
{
    int64_t *inner = &copy->views[0].sizes[copy->views[0].rank - 1];
    *inner -= *inner > 32 && *inner % 4 != 0;
}

static void ignore_batch(launch_copy *copy)
{
    if (copy->views[1].rank > 2)
        copy->views[1].strides[0] = 0;
}

static void ignore_dilation(launch_copy *copy)
{
    copy->attributes[NN_WINDOW_DILATION_W].integer = 1;
}

static void pad_with_zero(launch_copy *copy)
{
    copy->attributes[NN_WINDOW_FILL].real = 0;
}

static void scan_backwards(launch_copy *copy)
{
    reverse_axis(&copy->views[0], copy->views[0].rank - 1);
    reverse_axis(&copy->views[1], copy->views[1].rank - 1);
}

#define FOR_INSTRUCTIONS(each, copy, wanted)                                                       \
    for (nn_instruction *each = (copy)->instructions; /* NOLINT(bugprone-macro-parentheses) */     \
         (each) < (copy)->instructions + (copy)->instruction_count; (each)++)                      \
        if ((each)->opcode == (wanted))

static void round_down(launch_copy *copy)
{
    FOR_INSTRUCTIONS(each, copy, NN_INSTR_ROUND)
    each->opcode = NN_INSTR_FLOOR;
}

static void skip_narrowing(launch_copy *copy)
{
    FOR_INSTRUCTIONS(each, copy, NN_INSTR_NARROW)
    each->number.integer = each->type;
}

static void take_f64_through_f32(launch_copy *copy)
{
    FOR_INSTRUCTIONS(each, copy, NN_INSTR_EXP)
    each->type = NN_F32;
}

static void ignore_high_key(launch_copy *copy)
{
    FOR_INSTRUCTIONS(each, copy, NN_INSTR_RANDOM)
    each->arguments[4] = each->arguments[3];
}

static void never_see_a_fault(launch_copy *copy)
{
    FOR_INSTRUCTIONS(each, copy, NN_INSTR_FAULTED)
    *each = (nn_instruction){sizeof *each, NN_INSTR_CONSTANT, NN_BOOL};
}

static const struct {
    const char *name;
    const char *kernel;
    void (*change)(launch_copy *copy);
} faults[] = {
    {"dropped tail", "map", drop_tail},
    {"dropped tail in a sum", "reduce", drop_tail},
    {"ignored stride", "map", ignore_stride},
    {"ignored stride in a product", "matmul", ignore_stride},
    {"write past the end", "map", write_past_end},
    {"ignored shift", "map", ignore_shift},
    {"scatter overwrites", "scatter", overwrite},
    {"first index wins", "scatter", let_first_win},
    {"dropped product", "matmul", drop_last_product},
    {"ignored batch", "matmul", ignore_batch},
    {"ignored dilation", "fold", ignore_dilation},
    {"padding wins", "unfold", pad_with_zero},
    {"backward scan", "scan", scan_backwards},
    {"rounding down", "map", round_down},
    {"skipped narrowing", "map", skip_narrowing},
    {"f64 through f32", "map", take_f64_through_f32},
    {"short key", "map", ignore_high_key},
    {"commit after a fault", "map", never_see_a_fault},
};

// ---- Results that are a little off --------------------------------------------------------------

// Under the fault "inaccurate bf16", and so on, whatever a launch computed in that dtype is this
// much too large when it is read. No launch sees the error, so none compounds it. Only the first
// device that is open has the fault, so that it differs from those that it is compared with.
#define INACCURACY 1.03

enum { REMEMBERED_RESULTS = 256 };

static struct {
    const nn_buffer *buffer;
    nn_dtype dtype;
} results[REMEMBERED_RESULTS];

static const nn_queue *first_queue;

static bool is_inaccurate(nn_dtype dtype)
{
    return fault_is(dtype == NN_F32    ? "inaccurate f32"
                    : dtype == NN_F64  ? "inaccurate f64"
                    : dtype == NN_BF16 ? "inaccurate bf16"
                    : dtype == NN_F16  ? "inaccurate f16"
                                       : "");
}

static void forget_result(const nn_buffer *buffer)
{
    for (int i = 0; i < REMEMBERED_RESULTS; i++)
        if (results[i].buffer == buffer)
            results[i].buffer = NULL;
}

static void remember_results(const nn_launch *launch, const nn_run *run)
{
    static int next;
    view_use uses[MAX_ACCESSES];
    for (int i = list_accesses(launch, uses); i-- > 0;) {
        if (!uses[i].writes)
            continue;
        forget_result(run->buffers[uses[i].view->slot]);
        next = (next + 1) % REMEMBERED_RESULTS;
        results[next].buffer = run->buffers[uses[i].view->slot];
        results[next].dtype = uses[i].view->dtype;
    }
}

static nn_status open_queue(const nn_host *host, int32_t index, nn_limits *limits, nn_queue **queue)
{
    nn_status status = sound->open(host, index, limits, queue);
    if (status == NN_OK && !first_queue)
        first_queue = *queue;
    return status;
}

static void close_queue(nn_queue *queue)
{
    if (queue == first_queue)
        first_queue = NULL;
    sound->close(queue);
}

static nn_status write_buffer(nn_queue *queue, nn_buffer *to, const void *from, int64_t bytes)
{
    forget_result(to);
    return sound->write(queue, to, from, bytes);
}

static nn_status read_buffer(nn_queue *queue, void *to, nn_buffer *from, int64_t bytes)
{
    nn_status status = sound->read(queue, to, from, bytes);
    const job host = {.run = &(nn_run){.buffers = (nn_buffer *[]){to}}};
    for (int i = 0; queue == first_queue && i < REMEMBERED_RESULTS; i++) {
        if (results[i].buffer != from || !is_inaccurate(results[i].dtype))
            continue;
        const nn_view view = {.shift = NN_NONE, .dtype = results[i].dtype};
        for (int64_t j = 0; j < bytes / nn_dtype_info_of(view.dtype)->bytes; j++)
            store(&host, &view, j, (nn_number){.real = load(&host, &view, j).real * INACCURACY});
    }
    return status;
}

// ---- Plans --------------------------------------------------------------------------------------

struct nn_prepared {
    nn_prepared *sound;
    nn_plan plan;
    const nn_launch *launches[]; // each is the start of a launch_copy
};

static void discard(nn_queue *queue, nn_prepared *self)
{
    if (self->sound)
        sound->discard(queue, self->sound);
    for (int32_t i = 0; i < self->plan.launch_count; i++)
        free((void *)self->launches[i]);
    free(self);
}

static nn_status prepare(nn_queue *queue, const nn_plan *plan, nn_prepared **prepared)
{
    nn_prepared *self = calloc(1, sizeof *self + (size_t)plan->launch_count * sizeof(void *));
    if (!self)
        return NN_ERROR_MEMORY;
    self->plan = *plan;
    self->plan.launches = self->launches;
    for (int32_t i = 0; i < plan->launch_count; i++) {
        launch_copy *copy = copy_launch(plan->launches[i]);
        if (!copy) {
            discard(queue, self);
            return NN_ERROR_MEMORY;
        }
        self->launches[i] = &copy->launch;
        for (size_t j = 0; j < sizeof faults / sizeof *faults; j++)
            if (fault_is(faults[j].name) &&
                !strcmp(faults[j].kernel, sound->kernels[copy->launch.kernel]->name))
                faults[j].change(copy);
    }
    *prepared = self;
    return sound->prepare(queue, &self->plan, &self->sound);
}

// As a maximum does that is written `a > b ? a : b`: no NaN comes out.
static void swallow_nan(const nn_launch *launch, const nn_run *run)
{
    bool has_maximum = false;
    for (int32_t i = 0; launch->body && i < launch->body->instruction_count; i++)
        has_maximum |= launch->body->instructions[i]->opcode == NN_INSTR_MAX;
    view_use uses[MAX_ACCESSES];
    for (int i = has_maximum ? list_accesses(launch, uses) : 0; i-- > 0;) {
        byte_range range = bytes_of(uses[i].view, run);
        float *values = (float *)run->buffers[uses[i].view->slot];
        for (int64_t j = range.begin / 4;
             uses[i].writes && uses[i].view->dtype == NN_F32 && j < range.end / 4; j++)
            values[j] = isnan(values[j]) ? 0 : values[j];
    }
}

static nn_status run_plan(nn_queue *queue, nn_prepared *self, const nn_run *run)
{
    if (fault_is("crash"))
        raise(SIGSEGV);
    nn_status status = sound->run(queue, self->sound, run);
    for (int32_t i = 0; i < self->plan.launch_count; i++)
        remember_results(self->launches[i], run);
    if (fault_is("swallowed NaN") && self->plan.launch_count > 0)
        swallow_nan(self->launches[self->plan.launch_count - 1], run);
    if (fault_is("changed rounding mode"))
        fesetround(FE_TONEAREST);
    return status;
}

// ---- Faults in the device -----------------------------------------------------------------------

static nn_status allocate(nn_queue *queue, int64_t bytes, nn_buffer **buffer)
{
    nn_status status = sound->allocate(queue, bytes, buffer);
    return fault_is("silent allocation failure") ? NN_OK : status;
}

static nn_status copy_buffer(nn_queue *queue, nn_buffer *to, nn_buffer *from, int64_t bytes)
{
    return sound->copy(queue, to, from,
                       fault_is("copy of whole words") ? (bytes + 3) / 4 * 4 : bytes);
}

static nn_status finish(nn_queue *queue, nn_fault *fault)
{
    nn_status status = sound->finish(queue, fault);
    fault->found &= !fault_is("lost fault record");
    return status;
}

const nn_plugin *nn_plugin_entry(void)
{
    static nn_plugin table;
    sound = sound_plugin_entry();
    table = *sound;
    table.name = "faulty";
    table.allocate = allocate;
    table.open = open_queue;
    table.close = close_queue;
    table.write = write_buffer;
    table.read = read_buffer;
    table.copy = copy_buffer;
    table.finish = finish;
    table.prepare = prepare;
    table.run = run_plan;
    table.discard = discard;
    return &table;
}
