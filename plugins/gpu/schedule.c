// Packs a plan's parts into dispatches: small ones share one, and a long one is cut into several.
#include "codegen/part.h"
#include "kernels/kernels.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DISPATCH_SECONDS 0.2 // well short of a desktop's watchdog
// A part whose guessed duration is longer gains nothing by sharing a dispatch, and would run with
// the registers and shared memory of its greediest neighbour.
#define SHARING_SECONDS 150e-6
#define MAX_SHARED_TEXT 120000 // bytes of source, which bounds the time to compile

typedef struct packer {
    const gpu_traits *traits;
    const nn_plan *plan;
    gpu_schedule *schedule;
    int32_t capacity; // of both the dispatches and the sources
    int32_t level;    // of the latest dispatch
} packer;

// ---- Bundles ------------------------------------------------------------------------------------

// With `by_slot`, a buffer is bound only once. Otherwise only different parts share a binding.
static bool place_bindings(gpu_bundle *bundle, const gpu_part *part, int32_t limit, bool by_slot)
{
    int32_t earlier = bundle->binding_count;
    for (int32_t i = 0; i < part->binding_count; i++) {
        const gpu_binding *wanted = &part->bindings[i];
        int32_t place = 0;
        for (; place < bundle->binding_count; place++) {
            const gpu_binding *known = &bundle->bindings[place];
            if (known->slot == wanted->slot &&
                (by_slot || (place < earlier && known->writes == wanted->writes)))
                break;
        }
        if (place == limit)
            return false;
        if (place == bundle->binding_count)
            bundle->bindings[bundle->binding_count++] = *wanted;
        bundle->bindings[place].writes |= wanted->writes;
        bundle->bindings[place].types |= wanted->types;
        bundle->places[bundle->part_count][i] = (uint8_t)place;
    }
    return true;
}

// Leaves the bundle as it was if the part does not fit.
static bool add_part(gpu_bundle *bundle, const gpu_traits *traits, const gpu_part *part,
                     bool by_slot)
{
    gpu_bundle larger = *bundle;
    larger.word_count += part->word_count;
    if (bundle->part_count == GPU_MAX_PARTS || larger.word_count > traits->max_words / 4 * 4 ||
        !place_bindings(&larger, part, traits->max_buffers, by_slot))
        return false;
    larger.first_words[larger.part_count] = bundle->word_count;
    larger.parts[larger.part_count++] = part;
    *bundle = larger;
    return true;
}

// On software a dispatch is cheap next to compiling one more combination of parts.
static bool may_share(const gpu_traits *traits, const gpu_part *part)
{
    return !traits->software && !part->whole_unit && !part->unit_groups &&
           part->duration <= SHARING_SECONDS && part->groups <= traits->max_groups / GPU_MAX_PARTS;
}

// Adds the later parts that can go with the bundle's first, and takes them out of the queue.
static void fill_bundle(gpu_bundle *bundle, const gpu_traits *traits, const gpu_part **queue,
                        int32_t count)
{
    const gpu_part *first = bundle->parts[0];
    size_t text_bytes = first->text_length;
    for (int32_t i = 0; i < count && bundle->part_count < GPU_MAX_PARTS; i++) {
        const gpu_part *part = queue[i];
        if (part && part->level != first->level)
            return;
        if (part && part->threads == first->threads && may_share(traits, part) &&
            text_bytes + part->text_length <= MAX_SHARED_TEXT &&
            add_part(bundle, traits, part, false)) {
            text_bytes += part->text_length;
            queue[i] = NULL;
        }
    }
}

// ---- Dispatches ---------------------------------------------------------------------------------

static bool reserve_dispatch(packer *self)
{
    gpu_schedule *schedule = self->schedule;
    if (schedule->dispatch_count < self->capacity)
        return true;
    self->capacity = 2 * self->capacity + 16;
    gpu_dispatch *dispatches = realloc(schedule->dispatches, self->capacity * sizeof *dispatches);
    if (dispatches)
        schedule->dispatches = dispatches;
    gpu_source *sources = realloc(schedule->sources, self->capacity * sizeof *sources);
    if (sources)
        schedule->sources = sources;
    return dispatches && sources;
}

// Returns the source's position, or NN_NONE if memory ran out.
static int32_t add_source(packer *self, const gpu_bundle *bundle)
{
    gpu_schedule *schedule = self->schedule;
    if (!reserve_dispatch(self))
        return NN_NONE;
    gpu_source source = gpu_write_source(self->traits, bundle);
    if (!source.text)
        return NN_NONE;
    for (int32_t i = 0; i < schedule->source_count; i++) {
        if (strcmp(schedule->sources[i].text, source.text) == 0) {
            free(source.text);
            return i;
        }
    }
    schedule->sources[schedule->source_count] = source;
    return schedule->source_count++;
}

static void fill_arguments(gpu_dispatch *dispatch, const gpu_bundle *bundle, int64_t first_group)
{
    int64_t start = -first_group;
    for (int32_t i = 0; i < bundle->binding_count; i++)
        dispatch->slots[dispatch->buffer_count++] = bundle->bindings[i].slot;
    for (int32_t i = 0; i < bundle->part_count; i++) {
        const gpu_part *part = bundle->parts[i];
        uint32_t *words = dispatch->words + bundle->first_words[i];
        memcpy(words, part->words, part->word_count * sizeof *words);
        words[WORK_WORD] = (uint32_t)start;
        start += part->groups;
        dispatch->launches[dispatch->launch_count++] = part->launch;
        for (int32_t j = 0; j < part->patch_count; j++) {
            gpu_patch patch = part->patches[j];
            patch.word += bundle->first_words[i];
            dispatch->patches[dispatch->patch_count++] = patch;
        }
    }
}

static bool add_dispatch(packer *self, const gpu_bundle *bundle, gpu_dispatch made,
                         int64_t first_group)
{
    gpu_schedule *schedule = self->schedule;
    if (!reserve_dispatch(self))
        return false;
    size_t patches = 1;
    bool commits = false;
    for (int32_t i = 0; i < bundle->part_count; i++) {
        patches += (size_t)bundle->parts[i]->patch_count;
        commits |= bundle->parts[i]->launch >= self->plan->first_commit;
    }
    made.barrier = bundle->parts[0]->level != self->level;
    made.word_count = (int32_t)gpu_divide_up(bundle->word_count, 4) * 4;
    made.slots = calloc((size_t)bundle->binding_count + 1, sizeof *made.slots);
    made.words = calloc((size_t)made.word_count, sizeof *made.words);
    made.patches = calloc(patches, sizeof *made.patches);
    bool allocated = made.slots && made.words && made.patches;
    if (allocated)
        fill_arguments(&made, bundle, first_group);
    if (!commits && schedule->first_commit == schedule->dispatch_count)
        schedule->first_commit++;
    schedule->dispatches[schedule->dispatch_count++] = made;
    self->level = bundle->parts[0]->level;
    return allocated;
}

static bool computes_in_f64(const nn_program *program)
{
    for (int32_t i = 0; program && i < program->instruction_count; i++)
        if (program->instructions[i]->type == NN_F64 &&
            program->instructions[i]->opcode != NN_INSTR_SCALAR)
            return true;
    return false;
}

static bool is_f64(const nn_launch *launch)
{
    return (launch->input_count && launch->inputs[0]->dtype == NN_F64) ||
           computes_in_f64(launch->body) || computes_in_f64(launch->epilogue);
}

// Measurements decide only where work is cut, and so never change a kernel or a result.
static bool add_bundle(packer *self, const gpu_bundle *bundle)
{
    int64_t groups = 0;
    double duration = 0;
    bool f64 = false;
    for (int32_t i = 0; i < bundle->part_count; i++) {
        groups += bundle->parts[i]->groups;
        duration += bundle->parts[i]->duration;
        f64 |= is_f64(self->plan->launches[bundle->parts[i]->launch]);
    }
    duration *= fmax(self->traits->slowness[f64], 1);
    int64_t pieces = (int64_t)fmin(duration / DISPATCH_SECONDS + 1, (double)groups);
    int64_t most = gpu_min(gpu_divide_up(groups, pieces), self->traits->max_groups);
    gpu_dispatch made = {.source = add_source(self, bundle), .f64 = f64};
    bool added = made.source != NN_NONE;
    for (int64_t first = 0; first < groups && added; first += most) {
        made.groups = (uint32_t)gpu_min(most, groups - first);
        made.duration = duration * made.groups / (double)groups;
        added = add_dispatch(self, bundle, made, first);
    }
    return added;
}

// The groups of a level's dispatches start in turn, so short ones fill the gaps that long ones
// leave. Small parts go in the order of their texts, so that bundles come out alike: the updates of
// a hundred weights then need few sources.
static double group_duration(const gpu_part *part)
{
    return part->duration > SHARING_SECONDS ? part->duration / (double)gpu_max(part->groups, 1) : 0;
}

static int by_level(const void *left, const void *right)
{
    const gpu_part *a = *(const gpu_part *const *)left;
    const gpu_part *b = *(const gpu_part *const *)right;
    if (a->level != b->level)
        return a->level - b->level;
    if (group_duration(a) != group_duration(b))
        return group_duration(a) > group_duration(b) ? -1 : 1;
    int by_text = group_duration(a) == 0 ? strcmp(a->text, b->text) : 0;
    return by_text ? by_text : (a > b) - (a < b);
}

static void pack(gpu_builder *builder, const nn_plan *plan, gpu_schedule *schedule)
{
    const gpu_traits *traits = builder->traits;
    int32_t count = builder->part_count;
    const gpu_part **queue = calloc((size_t)count + 1, sizeof *queue);
    if (!queue) {
        gpu_refuse(builder, NN_ERROR_MEMORY, "out of host memory");
        return;
    }
    for (int32_t i = 0; i < count; i++)
        queue[i] = &builder->parts[i];
    qsort(queue, (size_t)count, sizeof *queue, by_level);

    packer self = {.traits = traits, .plan = plan, .schedule = schedule};
    for (int32_t i = 0; i < count && builder->status == NN_OK; i++) {
        if (!queue[i])
            continue;
        gpu_bundle bundle = {0};
        builder->launch = plan->launches[queue[i]->launch];
        if (!add_part(&bundle, traits, queue[i], false) &&
            !add_part(&bundle, traits, queue[i], true)) {
            gpu_refuse(builder, NN_ERROR_UNSUPPORTED, "it is over the device's limit of buffers");
            break;
        }
        if (may_share(traits, queue[i]))
            fill_bundle(&bundle, traits, queue + i + 1, count - i - 1);
        if (!add_bundle(&self, &bundle))
            gpu_refuse(builder, NN_ERROR_MEMORY, "out of host memory");
    }
    free(queue);
}

// ---- Schedules ----------------------------------------------------------------------------------

const nn_kernel *gpu_kernel_of(const nn_launch *launch)
{
    int32_t count = 0;
    return gpu_kernels(&count)[launch->kernel];
}

nn_status gpu_schedule_build(const nn_host *host, const gpu_traits *traits, const nn_plan *plan,
                             gpu_schedule *schedule)
{
    *schedule = (gpu_schedule){0};
    gpu_builder *builder = gpu_builder_create(traits);
    if (!builder)
        return host->fail(host->self, NN_ERROR_MEMORY, "out of host memory");
    for (int32_t i = 0; i < plan->launch_count && builder->status == NN_OK; i++) {
        gpu_begin_launch(builder, plan, i);
        const gpu_routine *routine = gpu_kernel_of(builder->launch)->data;
        routine->build(builder, builder->launch);
    }
    if (builder->status == NN_OK) {
        gpu_assign_levels(plan, builder->parts, builder->part_count);
        pack(builder, plan, schedule);
    }
    nn_status status = builder->status;
    if (status != NN_OK) {
        char message[256];
        (void)snprintf(message, sizeof message, "%s: %s",
                       builder->launch ? gpu_kernel_of(builder->launch)->name : "plan",
                       builder->failure);
        host->fail(host->self, status, message);
        gpu_schedule_free(schedule);
    }
    gpu_builder_destroy(builder);
    return status;
}

void gpu_schedule_free(gpu_schedule *schedule)
{
    for (int32_t i = 0; i < schedule->source_count; i++)
        free(schedule->sources[i].text);
    for (int32_t i = 0; i < schedule->dispatch_count; i++) {
        free(schedule->dispatches[i].slots);
        free(schedule->dispatches[i].words);
        free(schedule->dispatches[i].patches);
    }
    free(schedule->sources);
    free(schedule->dispatches);
    *schedule = (gpu_schedule){0};
}

bool gpu_dispatch_patch(gpu_dispatch *dispatch, const nn_number *scalars)
{
    bool changed = false;
    for (int32_t i = 0; i < dispatch->patch_count; i++) {
        gpu_patch patch = dispatch->patches[i];
        uint32_t words[2];
        size_t bytes = gpu_encode(patch.dtype, scalars[patch.scalar], words) * sizeof *words;
        changed |= memcmp(&dispatch->words[patch.word], words, bytes) != 0;
        memcpy(&dispatch->words[patch.word], words, bytes);
    }
    return changed;
}
