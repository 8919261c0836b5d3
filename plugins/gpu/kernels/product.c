// Turns a product into parts: tiles, tiles and then a sum over splits, or a plain reduction.
#include "kernels/engine.h"
#include "kernels/reduction.h"
#include "kernels/tiling.h"

#define SHORT_EPILOGUE 24 // instructions: worth repeating, to have its loads in flight together

int32_t gpu_run_along(const nn_view *view, int32_t axis)
{
    if (view->dtype == NN_F64)
        return 1;
    return gpu_is_aligned(view, axis, 8) ? 8 : gpu_is_aligned(view, axis, 4) ? 4 : 1;
}

void gpu_define_depth(gpu_builder *builder, const gpu_product *product)
{
    gpu_argument(builder, "depth", product->depth);
    gpu_paste(builder, gpu_product_depth_source);
}

static nn_dtype sum_type(const gpu_product *product)
{
    return gpu_register_type(product->a.view.dtype);
}

static int64_t result_count(const gpu_product *product)
{
    return product->batches * product->rows * product->columns;
}

// The sums of each split of the depth, as [splits, batches, rows, columns].
static nn_view split_sums(const gpu_product *product, int64_t splits)
{
    return gpu_scratch(product->launch, sum_type(product), 0, splits * result_count(product));
}

// ---- As a reduction -----------------------------------------------------------------------------

static void define_sizes(gpu_builder *builder, const gpu_product *product)
{
    gpu_define(builder, "REAL", gpu_type_name(sum_type(product)));
    gpu_divisor(builder, "lines_a", product->rows);
    gpu_divisor(builder, "lines_b", product->columns);
}

static void define_product_term(gpu_builder *builder, const gpu_reduction *reduction)
{
    const gpu_product *product = reduction->problem;
    define_sizes(builder, product);
    gpu_operand(builder, "a", &product->a.view, GPU_LOAD);
    gpu_operand(builder, "b", &product->b.view, GPU_LOAD);
    product->define_factors(builder, product);
    gpu_paste(builder, gpu_product_term_source);
}

static void define_total(gpu_builder *builder, const gpu_reduction *reduction)
{
    const gpu_product *product = reduction->problem;
    define_sizes(builder, product);
    product->define_emit(builder, product, false);
    gpu_paste(builder, gpu_product_finish_source);
}

static gpu_reduction as_reduction(const gpu_product *product)
{
    const gpu_factor *larger = product->columns > 1 ? &product->b : &product->a;
    return (gpu_reduction){.name = product->name,
                           .launch = product->launch,
                           .rows = result_count(product),
                           .length = product->depth,
                           .along = larger->along_depth && product->depth >= 32,
                           .term_cost = 4 + product->locate_cost,
                           .accumulator_count = 1,
                           .accumulators = {{NN_REDUCE_SUM, sum_type(product)}},
                           .define_term = define_product_term,
                           .define_finish = define_total,
                           .problem = product};
}

static void add_sum_of_splits(gpu_builder *builder, const gpu_product *product, int64_t splits)
{
    gpu_reduction sum = gpu_sum_of_splits(product->name, product->launch, sum_type(product), splits,
                                          result_count(product));
    sum.define_finish = define_total;
    sum.problem = product;
    gpu_add_reduction(builder, &sum);
}

// ---- In tiles -----------------------------------------------------------------------------------

int64_t gpu_split_bytes(const gpu_product *product, int64_t splits)
{
    int64_t bytes = splits * result_count(product) * gpu_dtype_bytes(sum_type(product));
    return splits > 1 ? gpu_divide_up(bytes, 16) * 16 : 0;
}

bool gpu_delivers_vectors(const gpu_product *product, int64_t splits)
{
    return sum_type(product) == NN_F32 && product->columns % 4 == 0 &&
           (splits > 1 || product->can_vectorize);
}

bool gpu_delivers_briefly(const gpu_product *product, int64_t splits)
{
    return splits > 1 || product->launch->epilogue->instruction_count <= SHORT_EPILOGUE;
}

static void define_delivery(gpu_builder *builder, const gpu_product *product, gpu_cut cut)
{
    gpu_define(builder, "RESULT", cut.vectorized ? "vec4" : gpu_type_name(sum_type(product)));
    gpu_constant(builder, "WIDTH", cut.vectorized ? 4 : 1);
    gpu_use_sums(builder, product->launch->sums);
    if (cut.staged)
        gpu_constant(builder, "STAGES_EPILOGUE", true);
    if (cut.splits == 1) {
        product->define_emit(builder, product, cut.vectorized);
    } else {
        nn_view sums = split_sums(product, cut.splits);
        gpu_operand(builder, "splits", &sums, cut.vectorized ? GPU_STORE4 : GPU_STORE);
    }
    gpu_constant(builder, "HAS_SPLITS", cut.splits > 1);
    gpu_paste_for(builder, gpu_product_deliver_source,
                  (gpu_item){.name = cut.vectorized ? "store4" : "store"});
}

int64_t gpu_define_cut(gpu_builder *builder, const gpu_product *product, gpu_cut cut)
{
    int64_t down = gpu_divide_up(product->rows, cut.rows);
    int64_t across = gpu_divide_up(product->columns, cut.columns);
    bool rows_first = product->rows < product->columns;
    gpu_constant(builder, "LINES_a", cut.rows);
    gpu_constant(builder, "LINES_b", cut.columns);
    gpu_constant(builder, "ALONG_a", product->a.along_depth);
    gpu_constant(builder, "ALONG_b", product->b.along_depth);
    gpu_argument(builder, "lines_a", product->rows);
    gpu_argument(builder, "lines_b", product->columns);
    gpu_constant(builder, "THIN_DEPTH", product->thin_depth);
    gpu_argument(builder, "rows_first", rows_first);
    gpu_argument(builder, "split_depth", cut.split_depth);
    gpu_divisor(builder, "near_tiles", rows_first ? down : across);
    gpu_divisor(builder, "far_tiles", rows_first ? across : down);
    gpu_divisor(builder, "batches", product->batches);
    product->define_factors(builder, product);
    define_delivery(builder, product, cut);
    gpu_paste(builder, gpu_product_corner_source);
    return cut.splits * product->batches * down * across;
}

// ---- Choosing -----------------------------------------------------------------------------------

// 0 if there is no engine, or it declines.
static int64_t engine_splits(const gpu_traits *traits, const gpu_product *product)
{
    bool barred = traits->forced_tile > 0 && traits->forced_tile < GPU_FIRST_ENGINE_TILE;
    return traits->product_engine && !barred ? traits->product_engine->count_splits(traits, product)
                                             : 0;
}

// The runs are not final yet, so there is room for whichever way they lead to.
int64_t gpu_product_bytes(const gpu_traits *traits, const gpu_product *product)
{
    gpu_product aligned = *product;
    aligned.a.run = aligned.b.run = 8;
    gpu_tiling tiling = gpu_choose_tiling(traits, product);
    gpu_reduction reduction = as_reduction(product);
    int64_t splits = engine_splits(traits, &aligned);
    return gpu_max(
        splits ? gpu_split_bytes(product, splits) + traits->product_engine->own_bytes(product) : 0,
        tiling.tile ? gpu_split_bytes(product, tiling.splits)
                    : gpu_reduction_bytes(traits, &reduction));
}

// The few threads that feed the matrix units hide no latency in an epilogue. So an activation takes
// several times longer there than in a map, which repays that map's launch and bytes if it is
// large.
#define MOST_EPILOGUE_COST 16 // in simple instructions
#define LEAST_MAP_ROUNDS 8    // results for each of the device's threads

static int32_t cost_of(const nn_instruction *instruction)
{
    if (instruction->opcode >= NN_INSTR_RANDOM)
        return 12;
    if (instruction->opcode == NN_INSTR_DIV || instruction->opcode == NN_INSTR_SQRT)
        return 6;
    return instruction->opcode >= NN_INSTR_CAST;
}

bool gpu_product_wants_epilogue(nn_queue *queue, const nn_launch *launch)
{
    const gpu_traits *traits = gpu_queue_traits(queue);
    const nn_program *epilogue = launch->epilogue;
    int64_t results =
        gpu_index_size(epilogue->domain.sizes, gpu_axis_range(0, epilogue->domain.rank));
    int32_t cost = 0;
    for (int32_t i = 0; i < epilogue->instruction_count; i++)
        cost += cost_of(epilogue->instructions[i]);
    return cost <= MOST_EPILOGUE_COST || gpu_dtype_bytes(launch->inputs[0]->dtype) != 2 ||
           !(traits->matrix_dtypes >> launch->inputs[0]->dtype & 1) ||
           results < LEAST_MAP_ROUNDS * gpu_busy_threads(traits);
}

int64_t gpu_product_sums(const gpu_traits *traits, const gpu_product *product)
{
    if (!gpu_delivers_vectors(product, 1) || product->columns != product->launch->sums->sizes[2])
        return 0;
    int64_t splits = engine_splits(traits, product);
    if (splits) {
        const gpu_product_engine *engine = traits->product_engine;
        return splits == 1 && engine->count_sums ? engine->count_sums(traits, product) : 0;
    }
    gpu_tiling tiling = gpu_choose_tiling(traits, product);
    const gpu_tile *tile = tiling.tile;
    if (!tile || !tile->matrices || tiling.splits > 1 ||
        tile->column_blocks * traits->fragment.columns > 4 * traits->subgroup_size)
        return 0;
    return product->batches *
           gpu_divide_up(product->rows, (int64_t)tile->row_blocks * traits->fragment.rows);
}

// Returns the number of splits that are left to add up.
static int64_t add_shared_way(gpu_builder *builder, const gpu_product *product)
{
    gpu_tiling tiling = gpu_choose_tiling(gpu_traits_of(builder), product);
    if (tiling.tile) {
        gpu_add_tiles(builder, product, tiling);
        return tiling.splits;
    }
    if (product->thin_depth)
        gpu_refuse(builder, NN_ERROR_BACKEND, "the device has no tile left for a pair of products");
    gpu_reduction reduction = as_reduction(product);
    gpu_add_reduction(builder, &reduction);
    return 1;
}

void gpu_add_product(gpu_builder *builder, const gpu_product *product)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    int32_t engine_tiles = traits->product_engine ? traits->product_engine->tile_count : 0;
    if (traits->forced_tile > gpu_tile_count &&
        (traits->forced_tile < GPU_FIRST_ENGINE_TILE ||
         traits->forced_tile >= GPU_FIRST_ENGINE_TILE + engine_tiles))
        gpu_refuse(builder, NN_ERROR_ARGUMENT, "NN_GPU_TILE is past the last tile");
    int64_t splits = engine_splits(traits, product);
    if (splits)
        traits->product_engine->add(builder, product);
    else
        splits = add_shared_way(builder, product);
    if (splits > 1)
        add_sum_of_splits(builder, product, splits);
}
