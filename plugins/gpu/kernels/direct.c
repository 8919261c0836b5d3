// Lays out the convolutions that run without a product. direct.kernel explains the method.
#include "kernels/convolution.h"
#include "kernels/reduction.h"

#define MOST_MEMBERS 8   // channels of a group; wider ones fill enough of a product's tile
#define MOST_PIECES 2048 // keeps a thread within GPU_MAX_ROUNDS
#define MOST_TAPS 8      // in a piece
#define LONGEST_STRIP 8
#define SHORTEST_STRIP 4
#define LONGEST_PERIOD 16      // a strip and a piece are made of whole periods
#define MOST_LANES 16          // a cache line of 16-bit vectors
#define MOST_BUNDLED 3         // taps whose sums a thread holds
#define MOST_THREAD_STRIPS 128 // that a thread adds up, which bounds the rounding error
#define LEAST_THREAD_STRIPS 4  // that are worth the sums at the end

// The relation between results and sources along an axis.
typedef struct axis {
    int64_t size; // of the window
    int64_t step;
    int64_t dilation;
    int64_t shift;
    int64_t period;
} axis;

typedef struct direct {
    const nn_launch *launch;
    gpu_pass pass;
    const nn_view *source;
    const int64_t *result; // [N, H, W, channels]; for dw, the sizes of dy
    axis down;
    axis across;
    int64_t members;       // source channels in a group
    int64_t group_results; // result channels in a group
    int64_t width;         // channels of a thread
    int64_t lanes;
    int64_t channel_blocks;
    int64_t taps; // in a piece
    int64_t pieces;
    int64_t strip;
    int64_t strips;
} direct;

// ---- Strips and pieces --------------------------------------------------------------------------

static axis axis_of(const nn_launch *launch, gpu_pass pass, int32_t side)
{
    int64_t size = gpu_window_attribute(launch, NN_WINDOW_SIZE_H + side);
    int64_t stride = gpu_window_attribute(launch, NN_WINDOW_STRIDE_H + side);
    int64_t dilation = gpu_window_attribute(launch, NN_WINDOW_DILATION_H + side);
    int64_t pad = gpu_window_attribute(launch, NN_WINDOW_PAD_TOP + side);
    if (pass == GPU_INPUT_GRAD)
        return (axis){size, 1, dilation, pad - (size - 1) * dilation, stride};
    return (axis){size, stride, dilation, -pad, 1};
}

// An even share of `count` that is made of whole periods.
static int64_t share_of_periods(int64_t count, int64_t most, int64_t period)
{
    return gpu_even_share(gpu_divide_up(count, period), most / period) * period;
}

// Software compiles for longer than it runs, and so is better off with few shapes of strip.
static int64_t strip_length(const gpu_traits *traits, const direct *self)
{
    int64_t period = self->across.period;
    if (traits->software)
        return gpu_divide_up(SHORTEST_STRIP, period) * period;
    bool lean = !traits->roomy && traits->registers <= GPU_USUAL_REGISTERS;
    return share_of_periods(self->result[2], lean ? SHORTEST_STRIP : LONGEST_STRIP, period);
}

static void set_width(direct *self, int64_t width)
{
    int64_t vectors = self->result[3] / width;
    self->width = width;
    self->lanes = gpu_even_share(vectors, MOST_LANES);
    self->channel_blocks = gpu_divide_up(vectors, self->lanes);
}

static bool is_depthwise(const direct *self)
{
    return self->members == 1 && self->group_results == 1;
}

// Offsets are left out, since they are not final when the workspace is sized.
static direct describe(const gpu_traits *traits, const nn_launch *launch, gpu_pass pass)
{
    int64_t groups = gpu_window_attribute(launch, NN_WINDOW_GROUPS);
    direct self = {.launch = launch,
                   .pass = pass,
                   .source = launch->inputs[0],
                   .result = pass == GPU_WEIGHT_GRAD ? launch->inputs[1]->sizes
                                                     : launch->epilogue->domain.sizes,
                   .down = axis_of(launch, pass, 0),
                   .across = axis_of(launch, pass, 1)};
    self.members = self.source->sizes[3] / groups;
    self.group_results = self.result[3] / groups;
    set_width(&self, (is_depthwise(&self) ? groups : self.group_results) % 4 == 0 ? 4 : 1);

    int64_t size = self.across.size;
    int64_t most_taps = gpu_min(MOST_TAPS, traits->shared_bytes / 16 / gpu_usual_threads(traits));
    self.taps = size <= most_taps ? size : share_of_periods(size, most_taps, self.across.period);
    self.pieces = self.down.size * gpu_divide_up(size, self.taps) * self.members;
    self.strip = strip_length(traits, &self);
    self.strips = self.result[0] * self.result[1] * gpu_divide_up(self.result[2], self.strip);
    return self;
}

static double operations_of(const direct *self)
{
    return 3.0 * (double)self->strips * (double)(self->strip * self->result[3]) *
           (double)(self->pieces * self->taps);
}

static void define_reader(gpu_builder *builder, const char *name, const nn_view *view, bool vector)
{
    gpu_operand(builder, name, view, vector ? GPU_LOAD4 | GPU_RAW : GPU_LOAD);
    gpu_argument(builder, gpu_format("%s_pitch", name).text, view->sizes[3] / (vector ? 4 : 1));
    gpu_paste_for(builder, gpu_direct_read_source,
                  (gpu_item){name, view->dtype == NN_F32 ? "uvec4" : "uvec2",
                             gpu_dtype_name(view->dtype), vector});
}

static void define_spans(gpu_builder *builder, const direct *self)
{
    axis across = self->across;
    int64_t phase = (across.shift % across.period + across.period) % across.period;
    int64_t reach = (self->strip - 1) * across.step + (self->taps - 1) * across.dilation + phase;
    int64_t columns = reach / across.period + 1;
    bool vector = self->width == 4 && is_depthwise(self);
    gpu_constant(builder, "STEP", across.step);
    gpu_constant(builder, "DILATION", across.dilation);
    gpu_constant(builder, "PERIOD", across.period);
    gpu_constant(builder, "PHASE", phase);
    gpu_constant(builder, "SPARSE", columns > self->strip * self->taps);
    gpu_constant(builder, "SLOTS", gpu_min(columns, self->strip * self->taps));
    gpu_argument(builder, "shift_w", (across.shift - phase) / across.period);
    gpu_setting(builder, "step_h", self->down.step);
    gpu_setting(builder, "dilation_h", self->down.dilation);
    gpu_argument(builder, "shift_h", self->down.shift);
    gpu_divisor_setting(builder, "period_h", self->down.period);
    gpu_argument(builder, "source_height", self->source->sizes[1]);
    gpu_argument(builder, "source_width", self->source->sizes[2]);
    gpu_argument(builder, "source_channels", self->source->sizes[3]);
    gpu_define(builder, "SOURCE", vector ? "vec4" : "float");
    define_reader(builder, "source", self->source, vector);
}

// Defines what both kernels use, and pastes the text that they share.
static void define_strips(gpu_builder *builder, const direct *self)
{
    const char *type = self->width == 4 ? "vec4" : "float";
    bool whole_strips = self->result[2] % self->strip == 0;
    gpu_define(builder, "RESULT", type);
    gpu_define(builder, "ZERO", self->width == 4 ? "vec4(0, 0, 0, 0)" : "0.0f");
    gpu_define(builder, "GET", gpu_format("get_%s", type).text);
    gpu_define(builder, "PUT", gpu_format("put_%s", type).text);
    gpu_constant(builder, "WIDTH", self->width);
    gpu_constant(builder, "STRIP", self->strip);
    gpu_constant(builder, "LAST_STRIP", whole_strips ? self->strip : 1);
    gpu_constant(builder, "TAPS", self->taps);
    gpu_constant(builder, "LAST_TAPS", (self->across.size - 1) % self->taps + 1);
    gpu_setting(builder, "size_h", self->down.size);
    gpu_setting(builder, "size_w", self->across.size);
    gpu_setting(builder, "pieces", self->pieces);
    gpu_divisor_setting(builder, "pieces_across", gpu_divide_up(self->across.size, self->taps));
    gpu_divisor_setting(builder, "members", self->members);
    gpu_divisor_setting(builder, "group_results", self->group_results);
    gpu_divisor(builder, "height", self->result[1]);
    gpu_argument(builder, "width", self->result[2]);
    gpu_argument(builder, "channels", self->result[3]);
    gpu_argument(builder, "strips", self->strips);
    gpu_divisor(builder, "strips_across", gpu_divide_up(self->result[2], self->strip));
    gpu_divisor(builder, "lanes", self->lanes);
    gpu_divisor(builder, "channel_blocks", self->channel_blocks);
    define_spans(builder, self);
    gpu_paste(builder, gpu_direct_source);
}

// ---- Images -------------------------------------------------------------------------------------

static void define_weights(gpu_builder *builder, const direct *self)
{
    nn_view weights = gpu_grouped_weights(self->launch);
    bool mirrored = self->pass == GPU_INPUT_GRAD;
    for (int32_t side = KH; mirrored && side <= KW; side++) {
        weights.offset += (weights.sizes[side] - 1) * weights.strides[side];
        weights.strides[side] = -weights.strides[side];
    }
    gpu_operand(builder, "weights", &weights, GPU_LOAD);
    gpu_address(builder, "in_weights", &weights,
                (gpu_indexing){3,
                               {NN_AXES(GROUP, mirrored ? CHANNEL : OUTPUT),
                                NN_AXES(mirrored ? OUTPUT : CHANNEL), NN_AXES(KH, KW)}});
}

static void add_image(gpu_builder *builder, const direct *self)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    int64_t teams = gpu_usual_threads(traits) / self->lanes;
    int64_t room = traits->shared_bytes / 3 / (4 * MOST_LANES * self->width) - 1;
    int64_t staged = gpu_even_share(self->pieces, room / self->taps);
    gpu_use_shared(builder, MOST_LANES * self->width * (staged * self->taps + 1));
    gpu_constant(builder, "STAGED", staged);
    gpu_define(builder, "PIECE_LOOP", staged * self->taps <= 0 ? "UNROLL" : "NO_UNROLL");
    gpu_argument(builder, "teams", teams);
    define_strips(builder, self);
    define_weights(builder, self);
    gpu_define_epilogue(builder, self->launch, gpu_by_pixel(), self->width == 4);
    gpu_paste(builder, gpu_direct_image_source);
    gpu_finish_part(builder, self->pass == GPU_FORWARD ? "conv_direct" : "conv_direct_input_grad",
                    gpu_divide_up(self->strips, teams) * self->channel_blocks, operations_of(self));
}

// ---- The gradient for the weights ---------------------------------------------------------------

typedef struct sharing {
    int64_t bundle;  // pieces of a thread
    int64_t bundles; // of a group
    int64_t bundle_blocks;
    int64_t slices;
    int64_t split_strips;
    int64_t splits;
} sharing;

static sharing share_out(const gpu_traits *traits, const direct *self)
{
    sharing made = {.bundle = traits->software ? 1 : gpu_max(MOST_BUNDLED / self->taps, 1)};
    while (self->pieces % made.bundle != 0)
        made.bundle--;
    int64_t threads = gpu_usual_threads(traits);
    made.bundles = gpu_even_share(self->pieces / made.bundle, threads / self->lanes);
    made.bundle_blocks = gpu_divide_up(self->pieces / made.bundle, made.bundles);
    made.slices = threads / self->lanes / made.bundles;

    int64_t groups = gpu_busy_threads(traits) / threads * 4 / 4;
    int64_t splits = gpu_max(groups / (self->channel_blocks * made.bundle_blocks), 1);
    int64_t strips = gpu_divide_up(self->strips, splits * made.slices);
    made.split_strips =
        gpu_min(gpu_max(strips, LEAST_THREAD_STRIPS), MOST_THREAD_STRIPS) * made.slices;
    made.splits = gpu_divide_up(self->strips, made.split_strips);
    return made;
}

static int64_t weight_count(const nn_launch *launch)
{
    return gpu_index_size(launch->epilogue->domain.sizes, gpu_axis_range(0, 4));
}

static nn_view split_sums(const nn_launch *launch, int64_t splits)
{
    return gpu_scratch(launch, NN_F32, 0, splits * weight_count(launch));
}

static void define_term(gpu_builder *builder, const gpu_reduction *sum)
{
    nn_view sums = split_sums(sum->launch, sum->length);
    gpu_operand(builder, "splits", &sums, GPU_LOAD);
    gpu_paste(builder, gpu_direct_term_source);
}

static void define_finish(gpu_builder *builder, const gpu_reduction *sum)
{
    gpu_divisor(builder, "channels", sum->launch->epilogue->domain.sizes[0]);
    gpu_define_epilogue(builder, sum->launch, (gpu_indexing){2, {NN_AXES(1, 2, 3), NN_AXES(0)}},
                        false);
    gpu_paste(builder, gpu_direct_finish_source);
}

static void add_weight_grad(gpu_builder *builder, const direct *self, sharing shares)
{
    const nn_launch *launch = self->launch;
    nn_view sums = split_sums(launch, shares.splits);
    gpu_use_shared(builder, self->taps * self->width * gpu_usual_threads(gpu_traits_of(builder)));
    gpu_constant(builder, "BUNDLE", shares.bundle);
    gpu_divisor(builder, "bundles", shares.bundles);
    gpu_divisor(builder, "bundle_blocks", shares.bundle_blocks);
    gpu_argument(builder, "slices", shares.slices);
    gpu_argument(builder, "split_strips", shares.split_strips);
    gpu_argument(builder, "weight_count", weight_count(launch));
    define_strips(builder, self);
    define_reader(builder, "dy", launch->inputs[1], self->width == 4);
    gpu_operand(builder, "splits", &sums, self->width == 4 ? GPU_STORE4 : GPU_STORE);
    gpu_paste(builder, gpu_direct_weights_source);
    gpu_finish_part(builder, "conv_direct_weight_grad",
                    shares.splits * shares.bundle_blocks * self->channel_blocks,
                    operations_of(self));
    gpu_add_reduction(builder, &(gpu_reduction){.name = "conv_direct_weight_grad",
                                                .launch = launch,
                                                .rows = weight_count(launch),
                                                .length = shares.splits,
                                                .single_pass = true,
                                                .term_cost = 2,
                                                .accumulator_count = 1,
                                                .accumulators = {{NN_REDUCE_SUM, NN_F32}},
                                                .define_term = define_term,
                                                .define_finish = define_finish});
}

// ---- Entry points -------------------------------------------------------------------------------

bool gpu_convolves_directly(const gpu_traits *traits, const nn_launch *launch, gpu_pass pass)
{
    direct self = describe(traits, launch, pass);
    bool grouped = gpu_window_attribute(launch, NN_WINDOW_GROUPS) > 1;
    bool thin =
        grouped ? self.members <= MOST_MEMBERS || self.group_results == 1 : self.members <= 0;
    return thin && self.source->dtype != NN_F64 && self.pieces <= MOST_PIECES &&
           self.across.period <= LONGEST_PERIOD;
}

int64_t gpu_direct_bytes(const gpu_traits *traits, const nn_launch *launch, gpu_pass pass)
{
    direct self = describe(traits, launch, pass);
    return pass == GPU_WEIGHT_GRAD ? 4 * share_out(traits, &self).splits * weight_count(launch) : 0;
}

// One for each group of a block of channels.
int64_t gpu_direct_sums(const gpu_traits *traits, const nn_launch *launch, gpu_pass pass)
{
    direct self = describe(traits, launch, pass);
    if (self.width != 4 || (is_depthwise(&self) && !gpu_is_aligned(self.source, 3, 4)))
        return 0;
    return gpu_divide_up(self.strips, gpu_usual_threads(traits) / self.lanes);
}

void gpu_add_direct(gpu_builder *builder, const nn_launch *launch, gpu_pass pass)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    direct self = describe(traits, launch, pass);
    bool aligned = (!is_depthwise(&self) || gpu_is_aligned(self.source, 3, 4)) &&
                   (pass != GPU_WEIGHT_GRAD || gpu_is_aligned(launch->inputs[1], 3, 4));
    sharing shares = share_out(traits, &self);
    if (!aligned) {
        // The lanes stay as they are, and so does the workspace.
        self.width = 1;
        self.channel_blocks = gpu_divide_up(self.result[3], self.lanes);
    }
    if (pass == GPU_WEIGHT_GRAD)
        add_weight_grad(builder, &self, shares);
    else
        add_image(builder, &self);
}
