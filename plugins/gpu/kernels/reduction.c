// Lays a reduction out over lanes and splits. reduction.kernel explains the method.
#include "kernels/reduction.h"

#define LONGEST_RUN 1024 // terms that one thread adds
#define BLOCK 64 // of those, summed apart to bound the rounding error; a multiple of any round
#define RUN_WORTH_CUTTING 64 // a shorter run takes less time than a second dispatch
#define SHORTEST_RUN 16
#define LINE_THREADS 32  // that read one cache line together
#define SECTOR_THREADS 8 // and the smallest part of one that can be fetched

typedef struct layout {
    int32_t lane_shift;
    int32_t inner_shift;
    int64_t splits;
    int64_t split_length;
} layout;

static layout choose_layout(const gpu_traits *traits, const gpu_reduction *self)
{
    int32_t thread_shift = gpu_log2_up(gpu_usual_threads(traits));
    int64_t busy = gpu_busy_threads(traits);
    bool large = self->rows * self->length > SHORTEST_RUN * busy;
    int64_t side_by_side = gpu_min(self->rows, large ? LINE_THREADS : SECTOR_THREADS);
    if (self->along || (self->single_pass && self->length > LONGEST_RUN))
        side_by_side = 1;

    int64_t lanes = gpu_max(busy / self->rows, self->along ? LINE_THREADS : 1);
    lanes = gpu_min(gpu_max(lanes, self->length / LONGEST_RUN), gpu_divide_up(self->length, 4));
    layout made = {.splits = 1};
    int64_t most_shift = gpu_max(thread_shift - gpu_log2_up(side_by_side), 0);
    made.lane_shift = (int32_t)gpu_min(gpu_log2_up(lanes), most_shift);
    made.inner_shift = self->along ? 0 : thread_shift - made.lane_shift;

    int64_t run = gpu_divide_up(self->length, INT64_C(1) << made.lane_shift);
    int64_t spare = 2 * busy / (self->rows << made.lane_shift);
    if (!self->single_pass && run > RUN_WORTH_CUTTING && spare >= 4)
        made.splits = gpu_min(spare, run / SHORTEST_RUN);
    if (!self->single_pass)
        made.splits = gpu_max(made.splits, gpu_divide_up(run, LONGEST_RUN));
    made.split_length = gpu_min(gpu_divide_up(run, made.splits) << made.lane_shift, self->length);
    made.splits = gpu_divide_up(self->length, made.split_length);
    return made;
}

static int32_t terms_per_round(const gpu_traits *traits, const gpu_reduction *self, layout layout)
{
    if (traits->software || self->term_stores || layout.split_length >> layout.lane_shift < 2)
        return 1;
    bool many = layout.split_length >> layout.lane_shift >= 8 && self->term_cost <= 16;
    return many ? 8 : self->term_cost <= 64 ? 4 : 1;
}

// ---- Accumulators -------------------------------------------------------------------------------

static const char *identity_of(nn_reduction kind, nn_dtype type)
{
    if (kind == NN_REDUCE_SUM || kind == NN_REDUCE_PRODUCT)
        return kind == NN_REDUCE_SUM ? "0" : "1";
    bool least = kind == NN_REDUCE_MIN || kind == NN_REDUCE_ARGMIN;
    if (type == NN_I32)
        return least ? "0x7fffffff" : "0x80000000u";
    if (type == NN_I64)
        return least ? "bits_long(uvec2(0xffffffffu, 0x7fffffffu))"
                     : "bits_long(uvec2(0u, 0x80000000u))";
    return least ? "INFINITE" : "-INFINITE";
}

// Pastes a section of reduction.kernel, which says what each field of an item means.
static void paste_for_accumulators(gpu_builder *builder, const gpu_reduction *self,
                                   const char *source)
{
    static const char *const merges[] = {
        [NN_REDUCE_SUM] = "add", [NN_REDUCE_PRODUCT] = "multiply", [NN_REDUCE_MIN] = "min",
        [NN_REDUCE_MAX] = "max", [NN_REDUCE_ARGMIN] = "<",         [NN_REDUCE_ARGMAX] = ">"};
    gpu_item items[GPU_MAX_ACCUMULATORS];
    for (int32_t i = 0; i < self->accumulator_count; i++) {
        nn_reduction kind = self->accumulators[i].kind;
        nn_dtype type = self->accumulators[i].type;
        items[i] = (gpu_item){merges[kind], gpu_type_name(type), identity_of(kind, type),
                              gpu_finds_position(kind)};
    }
    gpu_paste_each(builder, source, items, self->accumulator_count);
}

// ---- Splits -------------------------------------------------------------------------------------

// The workspace holds an array [splits, rows] for each field, with room for the widest type.
static int64_t field_bytes(const gpu_reduction *self, layout layout)
{
    return gpu_divide_up(layout.splits * self->rows, 2) * 16;
}

// Makes an operand of each field's array, named as the field is.
static void bind_splits(gpu_builder *builder, const gpu_reduction *self, layout layout,
                        gpu_access access)
{
    int64_t first_byte = 0;
    for (int32_t i = 0; i < self->accumulator_count; i++) {
        for (int field = 0; field <= gpu_finds_position(self->accumulators[i].kind); field++) {
            gpu_phrase name = gpu_format("%s%d", field ? "position" : "value", i);
            nn_view array = gpu_scratch(self->launch, field ? NN_I32 : self->accumulators[i].type,
                                        first_byte, layout.splits * self->rows);
            first_byte += field_bytes(self, layout);
            gpu_operand(builder, name.text, &array, access);
        }
    }
}

static void finish_pass(gpu_builder *builder, const gpu_reduction *self, layout layout)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    int64_t blocks = gpu_divide_up(self->rows, gpu_usual_threads(traits) >> layout.lane_shift);
    bool last = layout.splits == 1;
    if (last)
        self->define_finish(builder, self);
    paste_for_accumulators(builder, self, gpu_reduction_merge_source);
    if (layout.lane_shift > 0)
        gpu_use_lanes(builder);
    gpu_constant(builder, "LAST_PASS", last);
    gpu_constant(builder, "HAS_LANES", layout.lane_shift > 0);
    gpu_constant(builder, "BLOCK", BLOCK);
    gpu_constant(builder, "ROUND", terms_per_round(traits, self, layout));
    gpu_divisor(builder, "blocks", blocks);
    gpu_argument(builder, "lane_shift", layout.lane_shift);
    gpu_argument(builder, "inner_shift", layout.inner_shift);
    gpu_argument(builder, "row_count", self->rows);
    gpu_argument(builder, "row_length", self->length);
    gpu_argument(builder, "split_length", layout.split_length);
    paste_for_accumulators(builder, self, gpu_reduction_run_source);
    gpu_finish_part(builder, self->name, blocks * layout.splits,
                    (double)self->rows * (double)self->length * self->term_cost);
}

int64_t gpu_reduction_bytes(const gpu_traits *traits, const gpu_reduction *reduction)
{
    layout layout = choose_layout(traits, reduction);
    int64_t fields = reduction->accumulator_count;
    for (int32_t i = 0; i < reduction->accumulator_count; i++)
        fields += gpu_finds_position(reduction->accumulators[i].kind);
    return layout.splits > 1 ? fields * field_bytes(reduction, layout) : 0;
}

void gpu_add_reduction(gpu_builder *builder, const gpu_reduction *reduction)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    layout first = choose_layout(traits, reduction);
    paste_for_accumulators(builder, reduction, gpu_reduction_source);
    reduction->define_term(builder, reduction);
    paste_for_accumulators(builder, reduction, gpu_reduction_first_pass_source);
    if (first.splits > 1)
        bind_splits(builder, reduction, first, GPU_STORE);
    finish_pass(builder, reduction, first);
    if (first.splits == 1)
        return;

    gpu_reduction rest = *reduction;
    rest.length = first.splits;
    rest.along = rest.term_stores = false;
    rest.single_pass = true;
    rest.term_cost = 2 * rest.accumulator_count;
    paste_for_accumulators(builder, &rest, gpu_reduction_source);
    bind_splits(builder, reduction, first, GPU_LOAD);
    paste_for_accumulators(builder, &rest, gpu_reduction_second_pass_source);
    finish_pass(builder, &rest, choose_layout(traits, &rest));
}
