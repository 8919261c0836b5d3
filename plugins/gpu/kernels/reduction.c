// Lays a reduction out over lanes and splits. reduction.kernel explains the method.
#include "kernels/reduction.h"

#define LONGEST_RUN 1024 // terms that one thread adds
#define BLOCK 64 // of those, summed apart to bound the rounding error; a multiple of any round
#define RUN_WORTH_CUTTING 64 // a shorter run takes less time than a second dispatch
#define SHORTEST_RUN 16
#define NARROW_LENGTH 2048 // beyond it, a unit takes longer to touch each sector than a second pass
#define LINE_THREADS 32    // that read one cache line together
#define SECTOR_THREADS 8   // and the smallest part of one that can be fetched
#define LINE_VECTORS 24    // side by side: about a cache line of 16-bit elements
#define LEAST_VECTOR_RUN 8 // terms for each thread that the device holds
#define LARGE_RUN 64       // likewise: worth a dispatch of its own
#define LONGEST_ROUND 8    // terms whose loads are in flight together
#define MOST_VECTOR_ACCUMULATORS 4

typedef struct layout {
    int64_t lanes;
    int64_t inner;  // threads side by side
    int64_t blocks; // groups in a split
    int64_t splits;
    int64_t split_length;
} layout;

// The reduction as it will run. Vectors pay once the device is full.
static gpu_reduction settle(const gpu_traits *traits, const gpu_reduction *reduction)
{
    gpu_reduction self = *reduction;
    self.vectorized &= self.rows * self.length >= LEAST_VECTOR_RUN * gpu_busy_threads(traits) &&
                       self.accumulator_count <= MOST_VECTOR_ACCUMULATORS;
    for (int32_t i = 0; i < self.accumulator_count; i++)
        self.vectorized &= self.accumulators[i].type == NN_F32 &&
                           (self.along || !gpu_finds_position(self.accumulators[i].kind));
    if (self.vectorized && self.along) {
        self.length /= 4;
        self.term_cost *= 2;
    }
    return self;
}

static bool owns_four_rows(const gpu_reduction *self)
{
    return self->vectorized && !self->along;
}

static layout share_rows(const gpu_traits *traits, const gpu_reduction *self)
{
    int64_t threads = gpu_usual_threads(traits);
    int64_t busy = gpu_busy_threads(traits);
    bool large = self->rows * self->length > SHORTEST_RUN * busy;
    int64_t side_by_side = gpu_min(self->rows, large ? LINE_THREADS : SECTOR_THREADS);
    if (self->along || (self->single_pass && self->length > LONGEST_RUN))
        side_by_side = 1;
    // A small matrix is in the cache, where more groups matter more than whole sectors.
    while (!large && side_by_side > 1 && self->length <= NARROW_LENGTH &&
           self->length * side_by_side > SHORTEST_RUN * threads &&
           self->rows < side_by_side * traits->compute_units)
        side_by_side /= 2;

    int64_t lanes = gpu_max(busy / self->rows, self->along ? LINE_THREADS : 1);
    lanes = gpu_min(gpu_max(lanes, self->length / LONGEST_RUN), gpu_divide_up(self->length, 4));
    lanes =
        gpu_min(INT64_C(1) << gpu_log2_up(lanes), gpu_max(threads >> gpu_log2_up(side_by_side), 1));
    return (layout){.lanes = lanes,
                    .inner = self->along ? 1 : threads / lanes,
                    .blocks = gpu_divide_up(self->rows, threads / lanes)};
}

static layout share_vectors(const gpu_traits *traits, const gpu_reduction *self)
{
    int64_t threads = gpu_usual_threads(traits);
    int64_t vectors = self->rows / 4;
    int64_t lanes = gpu_max(gpu_busy_threads(traits) / vectors, self->length / LONGEST_RUN + 1);
    lanes = gpu_min(lanes, gpu_divide_up(self->length, 4));
    int64_t inner = gpu_max(threads / lanes, LINE_VECTORS);
    if (vectors > inner)
        inner = INT64_C(1) << (gpu_log2_up(inner + 1) - 1);
    inner = gpu_even_share(vectors, inner);
    return (layout){.lanes = gpu_min(threads / inner, self->length),
                    .inner = inner,
                    .blocks = gpu_divide_up(vectors, inner)};
}

// Splits use the threads that the device has to spare. Those that load vectors need fewer.
static int64_t count_splits(const gpu_traits *traits, const gpu_reduction *self, layout layout)
{
    int64_t run = gpu_divide_up(self->length, layout.lanes);
    int64_t busy = gpu_busy_threads(traits);
    int64_t splits = 1;
    if (owns_four_rows(self) && run > RUN_WORTH_CUTTING / 2)
        splits = gpu_min(busy / gpu_usual_threads(traits) / layout.blocks, run / LONGEST_ROUND);
    else if (run > RUN_WORTH_CUTTING && 2 * self->rows * layout.lanes <= busy)
        splits = gpu_min(2 * busy / (self->rows * layout.lanes), run / SHORTEST_RUN);
    return gpu_max(splits, gpu_divide_up(run, LONGEST_RUN));
}

static layout choose_layout(const gpu_traits *traits, const gpu_reduction *self)
{
    layout made = owns_four_rows(self) ? share_vectors(traits, self) : share_rows(traits, self);
    int64_t splits = self->single_pass ? 1 : count_splits(traits, self, made);
    int64_t round = made.lanes * LONGEST_ROUND;
    made.split_length = gpu_min(gpu_divide_up(self->length, splits * round) * round, self->length);
    made.splits = gpu_divide_up(self->length, made.split_length);
    return made;
}

static int64_t terms_per_round(const gpu_traits *traits, const gpu_reduction *self, layout layout)
{
    int64_t run = layout.split_length / layout.lanes;
    int32_t cost = self->term_cost * (owns_four_rows(self) ? 2 : 1);
    if (traits->software || (self->term_stores && !traits->narrow_storage) || run < 2 || cost > 64)
        return 1;
    if (owns_four_rows(self) && run < 4)
        return 2;
    return run >= LONGEST_ROUND && cost <= 16 ? LONGEST_ROUND : 4;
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

// Pastes the $run that suits the layout.
static void define_run(gpu_builder *builder, const gpu_reduction *self, layout layout)
{
    if (owns_four_rows(self)) {
        gpu_use_shared(builder, INT64_C(4) * self->accumulator_count *
                                    gpu_usual_threads(gpu_traits_of(builder)));
        if (self->rows * self->length >= LARGE_RUN * gpu_busy_threads(gpu_traits_of(builder)))
            gpu_expect_groups(builder, self->accumulator_count <= 2 ? 4 : 3);
        gpu_argument(builder, "lanes", layout.lanes);
        gpu_divisor(builder, "inner", layout.inner);
        paste_for_accumulators(builder, self, gpu_reduction_run_across_source);
        return;
    }
    if (layout.lanes > 1)
        gpu_use_lanes(builder);
    gpu_constant(builder, "HAS_LANES", layout.lanes > 1);
    gpu_argument(builder, "lane_shift", gpu_log2_up(layout.lanes));
    gpu_argument(builder, "inner_shift", gpu_log2_up(layout.inner));
    paste_for_accumulators(builder, self, gpu_reduction_run_source);
}

static void finish_pass(gpu_builder *builder, const gpu_reduction *self, layout layout)
{
    bool last = layout.splits == 1;
    if (last)
        self->define_finish(builder, self);
    paste_for_accumulators(builder, self, gpu_reduction_deliver_source);
    gpu_constant(builder, "LAST_PASS", last);
    gpu_constant(builder, "BLOCK", BLOCK);
    gpu_constant(builder, "ROUND", terms_per_round(gpu_traits_of(builder), self, layout));
    gpu_divisor(builder, "blocks", layout.blocks);
    gpu_argument(builder, "row_count", self->rows);
    gpu_argument(builder, "row_length", self->length);
    gpu_argument(builder, "split_length", layout.split_length);
    define_run(builder, self, layout);
    gpu_finish_part(builder, self->name, layout.blocks * layout.splits,
                    (double)self->rows * (double)self->length * self->term_cost);
}

int64_t gpu_reduction_bytes(const gpu_traits *traits, const gpu_reduction *reduction)
{
    gpu_reduction self = settle(traits, reduction);
    layout layout = choose_layout(traits, &self);
    int64_t fields = reduction->accumulator_count;
    for (int32_t i = 0; i < reduction->accumulator_count; i++)
        fields += gpu_finds_position(reduction->accumulators[i].kind);
    return layout.splits > 1 ? fields * field_bytes(reduction, layout) : 0;
}

void gpu_add_reduction(gpu_builder *builder, const gpu_reduction *reduction)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    gpu_reduction self = settle(traits, reduction);
    layout first = choose_layout(traits, &self);
    paste_for_accumulators(builder, &self, gpu_reduction_source);
    if (self.vectorized)
        paste_for_accumulators(builder, &self, gpu_reduction_vectors_source);
    self.define_term(builder, &self);
    if (!owns_four_rows(&self))
        paste_for_accumulators(builder, &self,
                               self.vectorized ? gpu_reduction_first_pass_along_source
                                               : gpu_reduction_first_pass_source);
    if (first.splits > 1)
        bind_splits(builder, &self, first, GPU_STORE);
    finish_pass(builder, &self, first);
    if (first.splits == 1)
        return;

    gpu_reduction rest = *reduction;
    rest.length = first.splits;
    rest.along = rest.vectorized = rest.term_stores = false;
    rest.single_pass = true;
    rest.term_cost = 2 * rest.accumulator_count;
    paste_for_accumulators(builder, &rest, gpu_reduction_source);
    bind_splits(builder, &self, first, GPU_LOAD);
    paste_for_accumulators(builder, &rest, gpu_reduction_second_pass_source);
    finish_pass(builder, &rest, choose_layout(traits, &rest));
}

// ---- Sums that another kernel has split ---------------------------------------------------------

static void define_split_term(gpu_builder *builder, const gpu_reduction *self)
{
    nn_view sums =
        gpu_scratch(self->launch, self->accumulators[0].type, 0, self->length * self->rows);
    gpu_operand(builder, "splits", &sums, self->vectorized ? GPU_LOAD4 : GPU_LOAD);
    gpu_paste_for(builder, gpu_reduction_split_term_source, (gpu_item){.flag = self->vectorized});
}

gpu_reduction gpu_sum_of_splits(const char *name, const nn_launch *launch, nn_dtype type,
                                int64_t splits, int64_t rows)
{
    return (gpu_reduction){.name = name,
                           .launch = launch,
                           .rows = rows,
                           .length = splits,
                           .single_pass = true,
                           .vectorized = rows % 4 == 0 && splits <= LONGEST_RUN,
                           .term_cost = 2,
                           .accumulator_count = 1,
                           .accumulators = {{NN_REDUCE_SUM, type}},
                           .define_term = define_split_term};
}
