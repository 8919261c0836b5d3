// Lays out the convolutions that run without a product. direct.kernel explains the method.
#include "kernels/convolution.h"
#include "kernels/reduction.h"

#define MOST_MEMBERS 8   // channels of a group; wider ones fill enough of a product's tile
#define SHALLOW 32       // terms of a result; a product would pad them to a step or two
#define MOST_PIECES 2048 // keeps a thread within GPU_MAX_ROUNDS
#define MOST_TAPS 8      // in a piece
#define DEEP_TAPS 3      // with more, the sums for four members outgrow the registers
#define LONGEST_STRIP 8
#define SHORTEST_STRIP 4
#define LONGEST_PERIOD 16 // a strip and a piece are made of whole periods
#define MOST_LANES 16     // a cache line of 16-bit vectors
#define UNIT_GROUPS 12    // that a compute unit runs in all, so that the units end together
#define MOST_TURNS 16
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
    int64_t threads;
    int64_t lanes;
    int64_t channel_blocks;
    int64_t taps;  // in a piece
    int64_t depth; // members in a piece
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

static bool is_depthwise(const direct *self)
{
    return self->members == 1 && self->group_results == 1;
}

static int64_t staged_pieces(const gpu_traits *traits, const direct *self)
{
    int64_t room = traits->shared_bytes / 3 / (4 * MOST_LANES * self->width) - 1;
    return gpu_even_share(self->pieces, room / (self->taps * self->depth));
}

// Offsets are left out, since they are not final when the workspace is sized.
static direct describe(const gpu_traits *traits, const nn_launch *launch, gpu_pass pass)
{
    int64_t groups = gpu_window_attribute(launch, NN_WINDOW_GROUPS);
    direct self = {.launch = launch,
                   .pass = pass,
                   .threads = gpu_usual_threads(traits),
                   .source = launch->inputs[0],
                   .result = pass == GPU_WEIGHT_GRAD ? launch->inputs[1]->sizes
                                                     : launch->epilogue->domain.sizes,
                   .down = axis_of(launch, pass, 0),
                   .across = axis_of(launch, pass, 1)};
    self.members = self.source->sizes[3] / groups;
    self.group_results = self.result[3] / groups;
    self.width = (is_depthwise(&self) ? groups : self.group_results) % 4 == 0 ? 4 : 1;
    self.lanes = gpu_even_share(self.result[3] / self.width, MOST_LANES);
    self.channel_blocks = gpu_divide_up(self.result[3] / self.width, self.lanes);

    int64_t size = self.across.size;
    int64_t most_taps = gpu_min(MOST_TAPS, gpu_modest_shared_bytes(traits) / 16 / self.threads);
    self.depth = self.members % 4 == 0 && size <= DEEP_TAPS ? 4 : 1;
    self.taps = size <= most_taps ? size : share_of_periods(size, most_taps, self.across.period);
    self.pieces = self.down.size * gpu_divide_up(size, self.taps) * self.members / self.depth;
    self.strip = strip_length(traits, &self);
    self.strips = self.result[0] * self.result[1] * gpu_divide_up(self.result[2], self.strip);
    return self;
}

static double operations_of(const direct *self)
{
    return 3.0 * (double)self->strips * (double)(self->strip * self->result[3]) *
           (double)(self->pieces * self->taps * self->depth);
}

static void define_fetch(gpu_builder *builder, const char *name, const nn_view *view, bool vector)
{
    bool packed = vector && gpu_is_aligned(view, 3, 4);
    const char *type = vector ? "vec4" : "float";
    const char *carrier = !packed ? type : view->dtype == NN_F32 ? "uvec4" : "uvec2";
    gpu_operand(builder, name, view, packed ? GPU_LOAD4 | GPU_RAW : GPU_LOAD);
    gpu_argument(builder, gpu_format("%s_pitch", name).text, view->sizes[3] / (packed ? 4 : 1));
    gpu_constant(builder, gpu_format("VECTOR_%s", name).text, vector);
    gpu_define(builder, gpu_format("CARRIER_%s", name).text, carrier);
    gpu_define(builder, gpu_format("NOTHING_%s", name).text, gpu_format("ZERO_%s", carrier).text);
    gpu_define(builder, gpu_format("OPEN_%s", name).text,
               packed ? gpu_format("unpack_%s", gpu_dtype_name(view->dtype)).text : "");
    gpu_paste_for(builder, gpu_direct_fetch_source,
                  (gpu_item){.name = name, .type = type, .flag = packed});
}

static void define_spans(gpu_builder *builder, const direct *self)
{
    axis across = self->across;
    int64_t phase = (across.shift % across.period + across.period) % across.period;
    int64_t reach = (self->strip - 1) * across.step + (self->taps - 1) * across.dilation + phase;
    int64_t columns = reach / across.period + 1;
    bool vector = self->depth == 4 || (self->width == 4 && is_depthwise(self));
    gpu_constant(builder, "STEP", across.step);
    gpu_constant(builder, "DILATION", across.dilation);
    gpu_constant(builder, "PERIOD", across.period);
    gpu_constant(builder, "PHASE", phase);
    gpu_constant(builder, "SPARSE", columns > self->strip * self->taps);
    gpu_constant(builder, "SLOTS", gpu_min(columns, self->strip * self->taps));
    int64_t shift = (across.shift - phase) / across.period;
    gpu_argument(builder, "shift_w", shift);
    // The columns of a span that lie inside the image wherever it starts.
    int64_t latest = ((self->result[2] - 1) / self->strip * self->strip * across.step +
                      (across.size - 1) / self->taps * self->taps * across.dilation) /
                         across.period +
                     shift;
    bool checks_all = gpu_traits_of(builder)->software;
    gpu_constant(builder, "FIRST_SAFE", checks_all ? 1 : gpu_min(-shift, columns));
    gpu_constant(builder, "LAST_SAFE",
                 checks_all ? 0 : gpu_min(self->source->sizes[2] - 1 - latest, columns));
    gpu_setting(builder, "step_h", self->down.step);
    gpu_setting(builder, "dilation_h", self->down.dilation);
    gpu_argument(builder, "shift_h", self->down.shift);
    gpu_divisor_setting(builder, "period_h", self->down.period);
    gpu_argument(builder, "source_height", self->source->sizes[1]);
    gpu_argument(builder, "source_width", self->source->sizes[2]);
    gpu_argument(builder, "source_channels", self->source->sizes[3]);
    gpu_define(builder, "SOURCE", vector ? "vec4" : "float");
    define_fetch(builder, "source", self->source, vector);
}

// Defines what both kernels use, and pastes the text that they share.
static void define_strips(gpu_builder *builder, const direct *self)
{
    const char *type = self->width == 4 ? "vec4" : "float";
    bool whole_strips = self->result[2] % self->strip == 0;
    gpu_define(builder, "RESULT", type);
    gpu_define(builder, "ZERO", gpu_format("ZERO_%s", type).text);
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
    gpu_constant(builder, "DEPTH", self->depth);
    gpu_constant(builder, "TERMS", self->taps * self->depth);
    gpu_setting(builder, "members", self->members);
    gpu_divisor_setting(builder, "member_sets", self->members / self->depth);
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

// Several turns share the staging of the weights and the joining of the sums.
static int64_t turns_of(const gpu_traits *traits, const direct *self)
{
    int64_t groups =
        gpu_divide_up(self->strips, self->threads / self->lanes) * self->channel_blocks;
    int64_t turns = gpu_divide_up(groups, (int64_t)UNIT_GROUPS * traits->compute_units);
    return staged_pieces(traits, self) == self->pieces ? gpu_min(turns, MOST_TURNS) : 1;
}

static int64_t strip_blocks(const gpu_traits *traits, const direct *self)
{
    return gpu_divide_up(self->strips, self->threads / self->lanes * turns_of(traits, self));
}

static void add_image(gpu_builder *builder, const direct *self)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    int64_t staged = staged_pieces(traits, self);
    gpu_use_shared(builder, MOST_LANES * self->width * (staged * self->taps * self->depth + 1));
    gpu_constant(builder, "STAGED", staged);
    gpu_constant(builder, "ALL_STAGED", staged == self->pieces);
    gpu_argument(builder, "turns", turns_of(traits, self));
    gpu_argument(builder, "teams", self->threads / self->lanes);
    gpu_constant(builder, "STAGING_TURNS",
                 gpu_divide_up(MOST_LANES * staged * self->taps * self->depth, self->threads));
    gpu_define(builder, "STAGE_LOOP", !traits->software ? "UNROLL" : "NO_UNROLL");
    define_strips(builder, self);
    define_weights(builder, self);
    gpu_define_epilogue(builder, self->launch, gpu_by_pixel(), self->width == 4);
    gpu_paste(builder, gpu_direct_image_source);
    gpu_finish_part(builder, self->pass == GPU_FORWARD ? "conv_direct" : "conv_direct_input_grad",
                    strip_blocks(traits, self) * self->channel_blocks, operations_of(self));
}

// ---- The gradient for the weights ---------------------------------------------------------------

typedef struct sharing {
    int64_t pieces; // of a group
    int64_t piece_blocks;
    int64_t slices;
    int64_t split_strips;
    int64_t splits;
} sharing;

static sharing share_out(const gpu_traits *traits, const direct *self)
{
    int64_t teams = self->threads / self->lanes;
    sharing made = {.pieces = gpu_even_share(self->pieces, teams)};
    made.piece_blocks = gpu_divide_up(self->pieces, made.pieces);
    made.slices = teams / made.pieces;

    int64_t groups = gpu_busy_threads(traits) / self->threads * 4 / 4;
    int64_t splits = gpu_max(groups / (self->channel_blocks * made.piece_blocks), 1);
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
    gpu_use_shared(builder, self->taps * self->width * self->threads);
    gpu_divisor(builder, "group_pieces", shares.pieces);
    gpu_divisor(builder, "piece_blocks", shares.piece_blocks);
    gpu_argument(builder, "slices", shares.slices);
    gpu_argument(builder, "split_strips", shares.split_strips);
    gpu_argument(builder, "weight_count", weight_count(launch));
    define_strips(builder, self);
    define_fetch(builder, "dy", launch->inputs[1], self->width == 4);
    gpu_operand(builder, "splits", &sums, self->width == 4 ? GPU_STORE4 : GPU_STORE);
    gpu_paste(builder, gpu_direct_weights_source);
    gpu_finish_part(builder, "conv_direct_weight_grad",
                    shares.splits * shares.piece_blocks * self->channel_blocks,
                    operations_of(self));
    gpu_reduction sum = gpu_sum_of_splits("conv_direct_weight_grad", launch, NN_F32, shares.splits,
                                          weight_count(launch));
    sum.define_finish = define_finish;
    gpu_add_reduction(builder, &sum);
}

// ---- Entry points -------------------------------------------------------------------------------

bool gpu_convolves_directly(const gpu_traits *traits, const nn_launch *launch, gpu_pass pass)
{
    direct self = describe(traits, launch, pass);
    int64_t terms = self.members * self.down.size * self.across.size;
    bool thin = gpu_window_attribute(launch, NN_WINDOW_GROUPS) > 1
                    ? self.members <= MOST_MEMBERS || self.group_results == 1
                    : self.members <= MOST_MEMBERS && terms <= SHALLOW;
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
    return self.width == 4 ? strip_blocks(traits, &self) : 0;
}

void gpu_add_direct(gpu_builder *builder, const nn_launch *launch, gpu_pass pass)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    direct self = describe(traits, launch, pass);
    if (pass == GPU_WEIGHT_GRAD)
        add_weight_grad(builder, &self, share_out(traits, &self));
    else
        add_image(builder, &self);
}
