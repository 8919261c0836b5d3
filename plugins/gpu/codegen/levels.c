// Orders parts by the memory that they touch. The plan's stages would do, but one launch in two
// parts would then hold up the whole next stage, and every barrier costs microseconds.
#include "codegen/part.h"

// A part is compared only with those of the latest levels, and never placed before them.
#define OPEN_LEVELS 16

static bool overlap(const gpu_binding *a, const gpu_binding *b)
{
    if (a->slot != b->slot)
        return false;
    if (a->slot == GPU_FAULT_SLOT)
        return a->writes != b->writes; // writers take turns through an atomic
    return (a->writes || b->writes) &&
           (a->shifted || b->shifted ||
            (a->first_byte < b->end_byte && b->first_byte < a->end_byte));
}

static bool conflict(const nn_plan *plan, const gpu_part *a, const gpu_part *b)
{
    if (a->launch != b->launch &&
        plan->launches[a->launch]->stage == plan->launches[b->launch]->stage)
        return false;
    for (int32_t i = 0; i < a->binding_count; i++)
        for (int32_t j = 0; j < b->binding_count; j++)
            if (overlap(&a->bindings[i], &b->bindings[j]))
                return true;
    return false;
}

void gpu_assign_levels(const nn_plan *plan, gpu_part *parts, int32_t count)
{
    int32_t top = 0;
    int32_t lowest = 0;
    int32_t first_open = 0;
    bool committing = false;
    for (int32_t i = 0; i < count; i++) {
        // Variables change last, so that a run can be interrupted for as long as possible.
        if (!committing && parts[i].launch >= plan->first_commit) {
            committing = true;
            lowest = top;
        }
        lowest = (int32_t)gpu_max(lowest, top - OPEN_LEVELS);
        while (first_open < i && parts[first_open].level < lowest)
            first_open++;
        int32_t level = lowest;
        for (int32_t earlier = i - 1; earlier >= first_open; earlier--)
            if (parts[earlier].level >= level && conflict(plan, &parts[earlier], &parts[i]))
                level = parts[earlier].level + 1;
        parts[i].level = level;
        top = (int32_t)gpu_max(top, level);
    }
}
