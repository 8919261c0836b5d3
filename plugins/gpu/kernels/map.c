// Element-wise work: the map primitive, and copies that other kernels need.
#include "codegen/part.h"
#include "kernels/sums.h"

#define BYTES_IN_FLIGHT 24 // loaded by each thread at once, which fills the memory bus
#define MOST_LINES 640     // instructions times points of a thread; bounds the time to compile
#define STRETCH 1024       // points, as many as a group has
#define SHORT_AXIS 9       // that a thread takes whole, such as a 3 x 3 window
#define SECTOR_VECTORS 4   // of 16-bit elements, in the smallest piece of memory that is fetched

void gpu_finish_elements(gpu_builder *builder, const char *name, int64_t count, double operations)
{
    gpu_argument(builder, "element_count", count);
    int64_t groups = gpu_divide_up(count, gpu_usual_threads(gpu_traits_of(builder)));
    gpu_argument(builder, "last_group", groups - 1);
    gpu_paste(builder, gpu_map_elements_source);
    gpu_finish_part(builder, name, groups, operations);
}

// ---- Sharing out the domain ---------------------------------------------------------------------

// A map's program, with axes cut in two, and what a thread does of it.
typedef struct layout {
    nn_program program;
    nn_view views[MAX_VIEWS];
    const nn_view *view_list[MAX_VIEWS];
    nn_axes order; // in which threads count through the axes
    nn_axes copies;
    bool vectorized;
} layout;

// The axis keeps its place and becomes the outer part. Returns the inner part, a new last axis.
static int32_t cut_axis(layout *self, int32_t axis, int64_t inner_size)
{
    nn_shape *domain = &self->program.domain;
    int32_t inner = domain->rank++;
    domain->sizes[inner] = inner_size;
    domain->sizes[axis] /= inner_size;
    for (nn_view *view = self->views; view < self->views + self->program.view_count; view++) {
        view->rank = domain->rank;
        view->sizes[inner] = inner_size;
        view->sizes[axis] = domain->sizes[axis];
        view->strides[inner] = view->strides[axis];
        view->strides[axis] *= inner_size;
    }
    return inner;
}

static bool is_broadcast(const nn_view *view)
{
    bool repeats = view->slot == NN_NONE;
    for (int32_t axis = 0; axis < view->rank; axis++)
        repeats |= view->sizes[axis] > 1 && view->strides[axis] == 0;
    return repeats;
}

// An axis other than the last along which some whole operand has vectors, or is contiguous and
// short, as a window's taps are. Or NN_NONE.
static int32_t crossing_axis(const nn_program *body)
{
    for (int32_t i = 0; i < body->view_count; i++) {
        const nn_view *view = body->views[i];
        for (int32_t axis = 0; axis + 1 < view->rank; axis++)
            if (!is_broadcast(view) && view->sizes[axis] > 1 &&
                gpu_is_aligned(view, axis, view->sizes[axis] <= SHORT_AXIS ? 1 : 4))
                return axis;
    }
    return NN_NONE;
}

static int64_t block_height(const nn_program *body, int32_t crossing)
{
    return body->domain.sizes[crossing] % 4 == 0 ? 4 : body->domain.sizes[crossing];
}

// A thread takes a block of points. Its neighbours continue the crossing axis for a sector, and
// then the last.
static void cut_into_blocks(layout *self, int32_t crossing)
{
    int32_t last = self->program.domain.rank - 1;
    self->copies = NN_AXES(cut_axis(self, crossing, block_height(&self->program, crossing)));
    if (!self->vectorized)
        return;
    int64_t neighbours = SECTOR_VECTORS;
    while (self->program.domain.sizes[crossing] % neighbours != 0)
        neighbours /= 2;
    self->order.axes[self->order.count++] = cut_axis(self, crossing, neighbours);
    self->order.axes[self->order.count++] = cut_axis(self, last, 4);
}

// Enough to have BYTES_IN_FLIGHT.
static int64_t copies_wanted(const nn_program *body, int64_t width)
{
    int64_t bytes = 0;
    for (int32_t i = 0; i < body->instruction_count; i++) {
        if (body->instructions[i]->opcode != NN_INSTR_LOAD)
            continue;
        const nn_view *view = body->views[body->instructions[i]->number.integer];
        bytes += is_broadcast(view) ? 0 : width * gpu_dtype_bytes(view->dtype);
    }
    int64_t copies = 1;
    while (copies * bytes < BYTES_IN_FLIGHT && copies < (width == 1 ? 8 : 4) &&
           2 * copies * width * body->instruction_count <= MOST_LINES)
        copies *= 2;
    return copies;
}

// Each copy of a group's threads covers a stretch of the domain, and the next copy's follows it.
static void cut_into_copies(layout *self, int64_t copies)
{
    const nn_shape *domain = &self->program.domain;
    int32_t rank = domain->rank;
    int32_t axis = 0;
    while (axis < rank &&
           domain->sizes[axis] % (copies * (self->vectorized && axis == rank - 1 ? 4 : 1)) != 0)
        axis++;
    if (copies == 1 || axis == rank)
        return;
    int64_t inside = gpu_index_size(domain->sizes, gpu_axis_range(axis + 1, rank));
    int64_t stretch = 1;
    while (stretch * inside < STRETCH && domain->sizes[axis] % (2 * stretch * copies) == 0)
        stretch *= 2;
    layout before = *self;
    self->order = gpu_axis_range(0, axis + 1);
    self->order.axes[self->order.count++] = cut_axis(self, axis, stretch);
    for (int32_t later = axis + 1; later < rank; later++)
        self->order.axes[self->order.count++] = later;
    self->copies = NN_AXES(cut_axis(self, axis, copies));
    if (self->vectorized && !gpu_can_vectorize(&self->program, self->order))
        *self = before;
}

// Vectors and copies save bandwidth. Until the device is full, more threads are the faster way.
static void lay_out(layout *self, const gpu_traits *traits, const nn_program *body, int64_t count)
{
    *self = (layout){.program = *body, .order = gpu_axis_range(0, body->domain.rank)};
    self->program.views = self->view_list;
    for (int32_t i = 0; i < body->view_count; i++) {
        self->views[i] = *body->views[i];
        self->view_list[i] = &self->views[i];
    }
    int64_t busy = gpu_busy_threads(traits);
    if (count < 2 * busy)
        return;
    self->vectorized = gpu_can_vectorize(body, self->order);
    if (traits->software || body->domain.rank + 3 > NN_MAX_RANK)
        return;
    int64_t width = self->vectorized ? 4 : 1;
    int64_t copies = copies_wanted(body, width);
    int32_t crossing = crossing_axis(body);
    if (crossing != NN_NONE &&
        block_height(body, crossing) * width * body->instruction_count <= MOST_LINES &&
        (!self->vectorized || body->domain.sizes[body->domain.rank - 1] % 4 == 0))
        cut_into_blocks(self, crossing);
    else if (count >= copies * width * busy)
        cut_into_copies(self, copies);
}

// ---- Maps ---------------------------------------------------------------------------------------

static void add_map(gpu_builder *builder, const nn_program *body)
{
    int64_t count = gpu_index_size(body->domain.sizes, gpu_axis_range(0, body->domain.rank));
    layout self;
    lay_out(&self, gpu_traits_of(builder), body, count);
    int64_t width = self.vectorized ? 4 : 1;
    gpu_program(builder, &self.program,
                (gpu_program_form){.name = "body",
                                   .indexing = {1, {self.order}},
                                   .vectorized = self.vectorized,
                                   .copies = self.copies});
    gpu_constant(builder, "WIDTH", width);
    gpu_paste(builder, gpu_map_source);
    gpu_check_size(builder, count);
    gpu_finish_elements(builder, "map",
                        gpu_index_size(self.program.domain.sizes, self.order) / width,
                        (double)count * body->instruction_count);
}

void gpu_add_copy(gpu_builder *builder, const nn_view *from, const nn_view *to)
{
    nn_dtype type = gpu_register_type(from->dtype);
    nn_instruction load = {.opcode = NN_INSTR_LOAD, .type = type};
    nn_instruction store = {.opcode = NN_INSTR_STORE, .type = type, .number = {.integer = 1}};
    nn_view views[2] = {*from, *to};
    gpu_coordinates joined = gpu_join_axes(to->sizes, (const nn_view *const[]){from, to}, 2,
                                           (gpu_indexing){1, {gpu_axis_range(0, to->rank)}});
    nn_program copy = {.domain = {.rank = joined.count},
                       .view_count = 2,
                       .instruction_count = 2,
                       .views = (const nn_view *const[]){&views[0], &views[1]},
                       .instructions = (const nn_instruction *const[]){&load, &store}};
    views[0].rank = views[1].rank = joined.count;
    for (int32_t i = 0; i < joined.count; i++) {
        copy.domain.sizes[i] = views[0].sizes[i] = views[1].sizes[i] = joined.at[i].size;
        views[0].strides[i] = from->strides[joined.at[i].axis];
        views[1].strides[i] = to->strides[joined.at[i].axis];
    }
    add_map(builder, &copy);
}

int64_t gpu_define_mover(gpu_builder *builder, const nn_view *from, const nn_view *to,
                         bool may_vectorize)
{
    bool vectorized = may_vectorize && gpu_register_type(to->dtype) == NN_F32 &&
                      gpu_element_count(to) >= 2 * gpu_busy_threads(gpu_traits_of(builder)) &&
                      gpu_is_aligned(from, from->rank - 1, 4) &&
                      gpu_is_aligned(to, to->rank - 1, 4);
    gpu_operand(builder, "from", from, vectorized ? GPU_LOAD4 : GPU_LOAD);
    gpu_operand(builder, "to", to, vectorized ? GPU_STORE4 : GPU_STORE);
    gpu_define(builder, "TYPE", gpu_type_name(to->dtype));
    gpu_define(builder, "VALUE", vectorized ? "vec4" : gpu_type_name(to->dtype));
    gpu_constant(builder, "WIDTH", vectorized ? 4 : 1);
    gpu_paste(builder, gpu_map_mover_source);
    return vectorized ? 4 : 1;
}

void gpu_define_epilogue(gpu_builder *builder, const nn_launch *launch, gpu_indexing indexing,
                         bool vectorized)
{
    bool staged = gpu_is_defined(builder, "STAGES_EPILOGUE");
    const char *value = vectorized ? "vec4" : gpu_type_name(launch->inputs[0]->dtype);
    gpu_define(builder, "RESULT", staged ? "staged@p *" : value);
    gpu_use_sums(builder, launch->sums);
    gpu_program(builder, launch->epilogue,
                (gpu_program_form){.name = "epilogue",
                                   .indexing = indexing,
                                   .vectorized = vectorized,
                                   .parameters = "$RESULT result0",
                                   .returns = "$sums",
                                   .staged = staged});
}

static void build_map(gpu_builder *builder, const nn_launch *launch)
{
    if (launch->sums)
        gpu_add_summing_map(builder, launch);
    else
        add_map(builder, launch->body);
}

GPU_KERNEL(map, build_map, .count_sums = gpu_count_map_sums);
