// Looking into launches, and copying them.
#include "proxy/launch.h"

#include <stdlib.h>
#include <string.h>

static int list_program(const nn_program *program, view_use *accesses, int count)
{
    for (int32_t i = 0; program && i < program->instruction_count; i++) {
        const nn_instruction *instruction = program->instructions[i];
        if (instruction->opcode == NN_INSTR_LOAD || instruction->opcode == NN_INSTR_STORE)
            accesses[count++] = (view_use){program->views[instruction->number.integer],
                                           instruction->opcode == NN_INSTR_STORE};
    }
    return count;
}

int list_accesses(const nn_launch *launch, view_use accesses[MAX_ACCESSES])
{
    int count = 0;
    for (int32_t i = 0; i < launch->input_count; i++)
        if (element_count(launch->inputs[i]) > 0)
            accesses[count++] = (view_use){launch->inputs[i], false};
    for (int32_t i = 0; i < launch->output_count; i++)
        if (launch->outputs[i])
            accesses[count++] = (view_use){launch->outputs[i], true};
    if (launch->workspace)
        accesses[count++] = (view_use){launch->workspace, true};
    if (launch->sums)
        accesses[count++] = (view_use){launch->sums, true};
    return list_program(launch->epilogue, accesses, list_program(launch->body, accesses, count));
}

int64_t element_count(const nn_view *view)
{
    int64_t count = 1;
    for (int axis = 0; axis < view->rank; axis++)
        count *= view->sizes[axis];
    return count;
}

static int64_t first_element(const nn_view *view, const nn_run *run)
{
    return view->offset + (view->shift == NN_NONE ? 0 : run->scalars[view->shift].integer);
}

byte_range bytes_of(const nn_view *view, const nn_run *run)
{
    int64_t lowest = first_element(view, run);
    int64_t highest = lowest;
    for (int axis = 0; axis < view->rank; axis++)
        *(view->strides[axis] < 0 ? &lowest : &highest) +=
            view->strides[axis] * (view->sizes[axis] - 1);
    int64_t bytes = nn_dtype_info_of(view->dtype)->bytes;
    return (byte_range){lowest * bytes, (highest + 1) * bytes};
}

static bool mark_from(const nn_view *view, int axis, uint8_t *first)
{
    int64_t bytes = nn_dtype_info_of(view->dtype)->bytes;
    bool found = false;
    if (axis == view->rank) {
        found = memchr(first, 1, (size_t)bytes);
        memset(first, 1, (size_t)bytes);
        return found;
    }
    for (int64_t i = 0; i < (view->strides[axis] ? view->sizes[axis] : 1); i++)
        found |= mark_from(view, axis + 1, first + i * view->strides[axis] * bytes);
    return found;
}

bool mark_bytes(const nn_view *view, const nn_run *run, uint8_t *marks, int64_t origin)
{
    return mark_from(
        view, 0,
        marks + (first_element(view, run) * nn_dtype_info_of(view->dtype)->bytes - origin));
}

// ---- Copies -------------------------------------------------------------------------------------

typedef struct copier {
    launch_copy *copy;
    const nn_view **view_pointers;
    const nn_instruction **instruction_pointers;
} copier;

static const nn_view *const *copy_views(copier *self, const nn_view *const *views, int count)
{
    int first = self->copy->view_count;
    for (int i = first; i < first + count; i++) {
        // An output that goes to an epilogue is NULL.
        self->copy->views[i] = views[i - first] ? *views[i - first] : (nn_view){.slot = NN_NONE};
        self->view_pointers[i] = views[i - first] ? &self->copy->views[i] : NULL;
    }
    self->copy->view_count += count;
    return self->view_pointers + first;
}

static const nn_program *copy_program(copier *self, const nn_program *program, nn_program *result)
{
    if (!program)
        return NULL;
    *result = *program;
    result->views = copy_views(self, program->views, program->view_count);
    result->instructions = self->instruction_pointers + self->copy->instruction_count;
    for (int32_t i = 0; i < program->instruction_count; i++) {
        int at = self->copy->instruction_count++;
        self->copy->instructions[at] = *program->instructions[i];
        self->instruction_pointers[at] = &self->copy->instructions[at];
    }
    return result;
}

launch_copy *copy_launch(const nn_launch *launch)
{
    const nn_program none = {0};
    const nn_program *body = launch->body ? launch->body : &none;
    const nn_program *epilogue = launch->epilogue ? launch->epilogue : &none;
    size_t views = (size_t)launch->input_count + (size_t)launch->output_count +
                   (size_t)body->view_count + (size_t)epilogue->view_count + 2;
    size_t instructions = (size_t)body->instruction_count + (size_t)epilogue->instruction_count;
    launch_copy *copy = calloc(1, sizeof *copy + views * (sizeof(nn_view) + sizeof(void *)) +
                                      instructions * (sizeof(nn_instruction) + sizeof(void *)) +
                                      (size_t)launch->attribute_count * sizeof(nn_number));
    if (!copy)
        return NULL;
    copy->views = (nn_view *)(copy + 1);
    copy->instructions = (nn_instruction *)(copy->views + views);
    copy->attributes = (nn_number *)(copy->instructions + instructions);
    copier self = {copy, (const nn_view **)(copy->attributes + launch->attribute_count)};
    self.instruction_pointers = (const nn_instruction **)(self.view_pointers + views);

    for (int32_t i = 0; i < launch->attribute_count; i++)
        copy->attributes[i] = launch->attributes[i];
    copy->launch = *launch;
    copy->launch.attributes = copy->attributes;
    copy->launch.inputs = copy_views(&self, launch->inputs, launch->input_count);
    copy->launch.outputs = copy_views(&self, launch->outputs, launch->output_count);
    copy->launch.body = copy_program(&self, launch->body, &copy->programs[0]);
    copy->launch.epilogue = copy_program(&self, launch->epilogue, &copy->programs[1]);
    if (launch->workspace)
        copy->launch.workspace = *copy_views(&self, &launch->workspace, 1);
    if (launch->sums)
        copy->launch.sums = *copy_views(&self, &launch->sums, 1);
    return copy;
}
