// Lays a reduction out over lanes and pieces, and writes the functions on its accumulators.
#include "kernels/reduction.h"

#include "text.h"

extern const char gpu_reduction_source[];

#define LONGEST_RUN 1024 // terms that one thread adds
#define BLOCK 64 // of those, summed apart to bound the rounding error; a multiple of any round
#define RUN_WORTH_CUTTING 64 // a shorter run takes less time than a second dispatch
#define SHORTEST_RUN 16
#define LINE_THREADS 32  // that read one cache line together
#define SECTOR_THREADS 8 // and the smallest part of one that can be fetched

typedef struct layout {
    int32_t lane_shift;
    int32_t inner_shift;
    int64_t pieces;
    int64_t piece_length;
} layout;

static layout choose_layout(const gpu_traits *traits, const gpu_reduction *self)
{
    int32_t thread_shift = gpu_log2_up(gpu_usual_threads(traits));
    int64_t busy = gpu_busy_threads(traits);
    bool large = self->rows * self->length > SHORTEST_RUN * busy;
    int64_t side_by_side = gpu_min(self->rows, large ? LINE_THREADS : SECTOR_THREADS);
    if (self->along || (self->whole && self->length > LONGEST_RUN))
        side_by_side = 1;

    int64_t lanes = gpu_max(busy / self->rows, self->along ? LINE_THREADS : 1);
    lanes = gpu_min(gpu_max(lanes, self->length / LONGEST_RUN), gpu_divide_up(self->length, 4));
    layout made = {.pieces = 1};
    int64_t most_shift = gpu_max(thread_shift - gpu_log2_up(side_by_side), 0);
    made.lane_shift = (int32_t)gpu_min(gpu_log2_up(lanes), most_shift);
    made.inner_shift = self->along ? 0 : thread_shift - made.lane_shift;

    int64_t run = gpu_divide_up(self->length, INT64_C(1) << made.lane_shift);
    int64_t spare = 2 * busy / (self->rows << made.lane_shift);
    if (!self->whole && run > RUN_WORTH_CUTTING && spare >= 4)
        made.pieces = gpu_min(spare, run / SHORTEST_RUN);
    if (!self->whole)
        made.pieces = gpu_max(made.pieces, gpu_divide_up(run, LONGEST_RUN));
    made.piece_length = gpu_min(gpu_divide_up(run, made.pieces) << made.lane_shift, self->length);
    made.pieces = gpu_divide_up(self->length, made.piece_length);
    return made;
}

static int32_t terms_per_round(const gpu_traits *traits, const gpu_reduction *self, layout layout)
{
    if (traits->software || self->term_stores || layout.piece_length >> layout.lane_shift < 2)
        return 1;
    bool many = layout.piece_length >> layout.lane_shift >= 8 && self->term_cost <= 16;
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

static void write_struct(gpu_builder *builder, const gpu_reduction *self)
{
    gpu_paste(builder, "STRUCT($totals) {\n");
    for (int32_t i = 0; i < self->accumulator_count; i++) {
        gpu_print(builder, "    %s value%d;\n", gpu_type_name(self->accumulators[i].type), i);
        if (gpu_finds_position(self->accumulators[i].kind))
            gpu_print(builder, "    int position%d;\n", i);
    }
    gpu_paste(builder, "};\n$totals $identity(int unused)\n{\n    $totals a;\n");
    for (int32_t i = 0; i < self->accumulator_count; i++) {
        nn_dtype type = self->accumulators[i].type;
        gpu_print(builder, "    a.value%d = %s(%s);\n", i, gpu_type_name(type),
                  identity_of(self->accumulators[i].kind, type));
        if (gpu_finds_position(self->accumulators[i].kind))
            gpu_print(builder, "    a.position%d = 0x7fffffff;\n", i);
    }
    gpu_paste(builder, "    return a;\n}\n");
}

static void write_merge(gpu_builder *builder, const gpu_reduction *self)
{
    static const char *const functions[] = {"add", "multiply", "min", "max"};
    gpu_paste(builder, "$totals $merge($totals a, $totals b)\n{\n");
    for (int32_t i = 0; i < self->accumulator_count; i++) {
        nn_reduction kind = self->accumulators[i].kind;
        const char *type = gpu_type_name(self->accumulators[i].type);
        if (gpu_finds_position(kind))
            gpu_print(builder, "    KEEP_EXTREME(is_nan_%s, %c, value%d, position%d)\n", type,
                      kind == NN_REDUCE_ARGMIN ? '<' : '>', i, i);
        else
            gpu_print(builder, "    a.value%d = %s_%s(a.value%d, b.value%d);\n", i, functions[kind],
                      type, i, i);
    }
    gpu_paste(builder, "    return a;\n}\n");
}

static void write_exchange(gpu_builder *builder, const gpu_reduction *self)
{
    gpu_use_lanes(builder);
    gpu_paste(builder, "$totals $exchange($totals a, int mask)\n{\n");
    for (int32_t i = 0; i < self->accumulator_count; i++) {
        gpu_print(builder, "    a.value%d = $exchange_%s(a.value%d, mask);\n", i,
                  gpu_type_name(self->accumulators[i].type), i);
        if (gpu_finds_position(self->accumulators[i].kind))
            gpu_print(builder, "    a.position%d = $exchange_int(a.position%d, mask);\n", i, i);
    }
    gpu_paste(builder, "    return a;\n}\n");
}

static void write_placed_term(gpu_builder *builder, const gpu_reduction *self)
{
    self->define_term(builder, self->problem);
    gpu_paste(builder, "$totals $placed_term(int row, int position)\n{\n"
                       "    $totals a = $term(row, position);\n");
    for (int32_t i = 0; i < self->accumulator_count; i++)
        if (gpu_finds_position(self->accumulators[i].kind))
            gpu_print(builder, "    a.position%d = position;\n", i);
    gpu_paste(builder, "    return a;\n}\n");
}

// ---- Pieces -------------------------------------------------------------------------------------

// The workspace holds an array [pieces, rows] for each field, with room for the widest type.
static int64_t field_bytes(const gpu_reduction *self, layout layout)
{
    return gpu_divide_up(layout.pieces * self->rows, 2) * 16;
}

// Writes the function that stores the totals of a piece, or the one that loads them.
static void write_transfer(gpu_builder *builder, const nn_launch *launch, const gpu_reduction *self,
                           layout layout, gpu_access access)
{
    int64_t first_byte = 0;
    gpu_text body = {0};
    for (int32_t i = 0; i < self->accumulator_count; i++) {
        for (int field = 0; field <= gpu_finds_position(self->accumulators[i].kind); field++) {
            gpu_phrase name = gpu_format("%s%d", field ? "position" : "value", i);
            nn_view array = gpu_scratch(launch, field ? NN_I32 : self->accumulators[i].type,
                                        first_byte, layout.pieces * self->rows);
            first_byte += field_bytes(self, layout);
            gpu_operand(builder, name.text, &array, access);
            text_add(&body,
                     access == GPU_LOAD ? "    a.%s = $load_%s(piece * $row_count + row);\n"
                                        : "    $store_%s(piece * $row_count + row, a.%s);\n",
                     name.text, name.text);
        }
    }
    gpu_print(
        builder,
        access == GPU_LOAD
            ? "$totals $placed_term(int row, int piece)\n{\n    $totals a;\n%s    return a;\n}\n"
            : "void $deliver(int row, int piece, $totals a)\n{\n%s}\n",
        text_string(&body));
    if (body.failed)
        gpu_refuse(builder, NN_ERROR_MEMORY, "out of host memory");
    text_free(&body);
}

static void write_delivery(gpu_builder *builder, const gpu_reduction *self)
{
    self->define_finish(builder, self->problem);
    gpu_paste(builder,
              "void $deliver(int row, int piece, $totals a)\n{\n    $finish(row, a);\n}\n");
}

static void finish_pass(gpu_builder *builder, const gpu_reduction *self, layout layout)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    int64_t blocks = gpu_divide_up(self->rows, gpu_usual_threads(traits) >> layout.lane_shift);
    write_merge(builder, self);
    if (layout.lane_shift > 0)
        write_exchange(builder, self);
    gpu_constant(builder, "HAS_LANES", layout.lane_shift > 0);
    gpu_constant(builder, "BLOCK", BLOCK);
    gpu_constant(builder, "ROUND", terms_per_round(traits, self, layout));
    gpu_divisor(builder, "blocks", blocks);
    gpu_argument(builder, "lane_shift", layout.lane_shift);
    gpu_argument(builder, "inner_shift", layout.inner_shift);
    gpu_argument(builder, "row_count", self->rows);
    gpu_argument(builder, "row_length", self->length);
    gpu_argument(builder, "piece_length", layout.piece_length);
    gpu_paste(builder, gpu_reduction_source);
    gpu_finish_part(builder, self->name, blocks * layout.pieces,
                    (double)self->rows * (double)self->length * self->term_cost);
}

int64_t gpu_reduction_bytes(const gpu_traits *traits, const gpu_reduction *reduction)
{
    layout layout = choose_layout(traits, reduction);
    int64_t fields = reduction->accumulator_count;
    for (int32_t i = 0; i < reduction->accumulator_count; i++)
        fields += gpu_finds_position(reduction->accumulators[i].kind);
    return layout.pieces > 1 ? fields * field_bytes(reduction, layout) : 0;
}

void gpu_add_reduction(gpu_builder *builder, const nn_launch *launch,
                       const gpu_reduction *reduction)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    layout first = choose_layout(traits, reduction);
    write_struct(builder, reduction);
    write_placed_term(builder, reduction);
    if (first.pieces == 1)
        write_delivery(builder, reduction);
    else
        write_transfer(builder, launch, reduction, first, GPU_STORE);
    finish_pass(builder, reduction, first);
    if (first.pieces == 1)
        return;

    gpu_reduction rest = *reduction;
    rest.length = first.pieces;
    rest.along = rest.term_stores = false;
    rest.whole = true;
    rest.term_cost = 2 * rest.accumulator_count;
    write_struct(builder, &rest);
    write_transfer(builder, launch, reduction, first, GPU_LOAD);
    write_delivery(builder, &rest);
    finish_pass(builder, &rest, choose_layout(traits, &rest));
}
