// Lays out the convolutions that run without a product. direct.kernel explains the method.
#include "kernels/convolution.h"
#include "kernels/reduction.h"

#define MOST_MEMBERS 8   // channels of a group; wider ones fill enough of a product's tile
#define SHALLOW 32       // terms of a result, which a product would pad to a step or two
#define FEW_WEIGHTS 512  // of a single group: with more, a product wins even so
#define MOST_PIECES 2048 // keeps a thread within GPU_MAX_ROUNDS
#define MOST_TAPS 8      // in a piece
#define DEEP_TAPS 3      // with more, the sums for four members outgrow the registers
#define WIDE_TAPS 7 // with the longest strip, a span from memory then costs a unit its third group
#define LONGEST_STRIP 8
#define SHORTEST_STRIP 4
#define LONGEST_PERIOD 16 // a strip and a piece are made of whole periods
#define MOST_LANES 16     // a cache line of 16-bit vectors
#define WEIGHT_GROUPS 2   // that a compute unit has registers for, with a strip's loads in flight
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
    int64_t most_lanes;
    int64_t lanes;
    int64_t channel_blocks;
    int64_t taps;  // in a piece
    int64_t depth; // members in a piece
    int64_t pieces;
    int64_t strip;
    int64_t strips;
    bool shares_spans;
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

static int64_t phase_of(axis along)
{
    return (along.shift % along.period + along.period) % along.period;
}

// An even share of `count` that is made of whole periods.
static int64_t share_of_periods(int64_t count, int64_t most, int64_t period)
{
    return gpu_even_share(gpu_divide_up(count, period), most / period) * period;
}

static bool is_lean(const gpu_traits *traits)
{
    return !traits->roomy && traits->registers <= GPU_USUAL_REGISTERS;
}

// Software compiles for longer than it runs, and so is better off with few shapes of strip.
static int64_t strip_length(const gpu_traits *traits, const direct *self, int64_t longest)
{
    int64_t period = self->across.period;
    if (traits->software)
        return gpu_divide_up(SHORTEST_STRIP, period) * period;
    return share_of_periods(self->result[2], is_lean(traits) ? SHORTEST_STRIP : longest, period);
}

static bool is_depthwise(const direct *self)
{
    return self->members == 1 && self->group_results == 1;
}

// The columns from a span's first to its last.
static int64_t span_columns(const direct *self)
{
    axis across = self->across;
    int64_t reach = (self->strip - 1) * across.step + (self->taps - 1) * across.dilation;
    return (reach + phase_of(across)) / across.period + 1;
}

static int64_t span_slots(const direct *self)
{
    return gpu_min(span_columns(self), self->strip * self->taps);
}

// The shared memory for so many pieces' weights, and for the spans if the group shares those.
static int64_t image_words(const direct *self, int64_t staged)
{
    int64_t weights = self->most_lanes * self->width * (staged * self->taps * self->depth | 1);
    int64_t spans = self->threads + (self->down.size - 1) * self->most_lanes;
    return weights +
           (self->shares_spans ? 4 * spans * (gpu_divide_up(span_slots(self), 2) | 1) : 0);
}

// Fewer lanes may make room for the spans.
static void try_sharing_spans(const gpu_traits *traits, direct *self)
{
    axis down = self->down;
    direct changed = *self;
    changed.shares_spans =
        self->pass != GPU_WEIGHT_GRAD && is_depthwise(self) && self->width == 4 &&
        gpu_dtype_bytes(self->source->dtype) == 2 && down.size > 1 && self->pieces == down.size &&
        down.step * down.dilation * down.period == 1 && self->source->sizes[1] == self->result[1];
    for (changed.most_lanes = MOST_LANES;
         changed.shares_spans && changed.most_lanes >= MOST_LANES / 2; changed.most_lanes -= 4) {
        if ((down.size - 1) * changed.most_lanes <= self->threads &&
            4 * image_words(&changed, self->pieces) <= gpu_modest_shared_bytes(traits)) {
            *self = changed;
            return;
        }
    }
}

// Nothing here depends on offsets, which are not final when the workspace is sized.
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

    int64_t size = self.across.size;
    int64_t most_taps = gpu_min(MOST_TAPS, gpu_modest_shared_bytes(traits) / 16 / self.threads);
    bool deep =
        self.members % 4 == 0 && size <= DEEP_TAPS && !(is_lean(traits) && pass == GPU_WEIGHT_GRAD);
    self.depth = deep ? 4 : 1;
    self.taps = size <= most_taps ? size : share_of_periods(size, most_taps, self.across.period);
    self.pieces = self.down.size * gpu_divide_up(size, self.taps) * self.members / self.depth;
    self.strip = strip_length(traits, &self, LONGEST_STRIP);

    self.most_lanes = MOST_LANES;
    try_sharing_spans(traits, &self);
    if (!self.shares_spans && pass != GPU_WEIGHT_GRAD && self.taps >= WIDE_TAPS)
        self.strip = strip_length(traits, &self, LONGEST_STRIP - 1);
    self.strips = self.result[0] * self.result[1] * gpu_divide_up(self.result[2], self.strip);
    self.lanes = gpu_even_share(self.result[3] / self.width, self.most_lanes);
    self.channel_blocks = gpu_divide_up(self.result[3] / self.width, self.lanes);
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

// A span starts at column `shift` or later. Software checks all its columns, to compile less.
static void define_safe_columns(gpu_builder *builder, const direct *self, int64_t shift,
                                int64_t columns)
{
    axis across = self->across;
    int64_t last_strip = (self->result[2] - 1) / self->strip * self->strip;
    int64_t last_piece = (across.size - 1) / self->taps * self->taps;
    int64_t latest =
        (last_strip * across.step + last_piece * across.dilation) / across.period + shift;
    int64_t last = gpu_min(self->source->sizes[2] - 1 - latest, columns);
    bool none = gpu_traits_of(builder)->software || last < -shift;
    gpu_argument(builder, "shift_w", shift);
    gpu_constant(builder, "FIRST_SAFE", none ? 1 : gpu_max(-shift, 0));
    gpu_constant(builder, "LAST_SAFE", none ? 0 : last);
}

static void define_spans(gpu_builder *builder, const direct *self)
{
    axis across = self->across;
    int64_t phase = phase_of(across);
    int64_t columns = span_columns(self);
    bool vector = self->depth == 4 || (self->width == 4 && is_depthwise(self));
    gpu_constant(builder, "STEP", across.step);
    gpu_constant(builder, "DILATION", across.dilation);
    gpu_constant(builder, "PERIOD", across.period);
    gpu_constant(builder, "PHASE", phase);
    gpu_constant(builder, "SPARSE", columns > span_slots(self));
    gpu_constant(builder, "SLOTS", span_slots(self));
    define_safe_columns(builder, self, (across.shift - phase) / across.period, columns);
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

static int64_t strip_blocks(const direct *self)
{
    return gpu_divide_up(self->strips, self->threads / self->lanes);
}

static void add_image(gpu_builder *builder, const direct *self)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    int64_t room = traits->shared_bytes / 3 / (4 * MOST_LANES * self->width) - 1;
    int64_t staged = self->shares_spans
                         ? self->pieces
                         : gpu_even_share(self->pieces, room / (self->taps * self->depth));
    gpu_use_shared(builder, image_words(self, staged));
    gpu_constant(builder, "STAGED", staged);
    gpu_constant(builder, "SHARES_SPANS", self->shares_spans && gpu_is_aligned(self->source, 3, 4));
    gpu_constant(builder, "MOST_LANES", self->most_lanes);
    gpu_argument(builder, "teams", self->threads / self->lanes);
    gpu_constant(
        builder, "STAGING_TURNS",
        gpu_divide_up(self->most_lanes * staged * self->taps * self->depth, self->threads));
    gpu_define(builder, "STAGE_LOOP", traits->software ? "NO_UNROLL" : "UNROLL");
    define_strips(builder, self);
    define_weights(builder, self);
    gpu_define_epilogue(builder, self->launch, gpu_by_pixel(), self->width == 4);
    gpu_paste(builder, gpu_direct_image_source);
    gpu_finish_part(builder, self->pass == GPU_FORWARD ? "conv_direct" : "conv_direct_input_grad",
                    strip_blocks(self) * self->channel_blocks, operations_of(self));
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

    int64_t groups = gpu_busy_threads(traits) / self->threads;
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
    if (self->depth == 1 && self->strips * self->lanes * self->channel_blocks >=
                                gpu_busy_threads(gpu_traits_of(builder)))
        gpu_expect_groups(builder, WEIGHT_GROUPS);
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

static int64_t workspace_bytes(const gpu_traits *traits, const direct *self)
{
    return self->pass == GPU_WEIGHT_GRAD
               ? 4 * share_out(traits, self).splits * weight_count(self->launch)
               : 0;
}

bool gpu_convolves_directly(const gpu_traits *traits, const nn_launch *launch, gpu_pass pass)
{
    direct self = describe(traits, launch, pass);
    int64_t terms = self.members * self.down.size * self.across.size;
    bool thin = gpu_window_attribute(launch, NN_WINDOW_GROUPS) > 1
                    ? self.members <= MOST_MEMBERS || self.group_results == 1
                    : self.members <= MOST_MEMBERS && terms <= SHALLOW &&
                          terms * self.group_results <= FEW_WEIGHTS;
    return thin && self.source->dtype != NN_F64 && self.pieces <= MOST_PIECES &&
           self.across.period <= LONGEST_PERIOD &&
           workspace_bytes(traits, &self) <= traits->max_buffer_bytes / 4;
}

int64_t gpu_direct_bytes(const gpu_traits *traits, const nn_launch *launch, gpu_pass pass)
{
    direct self = describe(traits, launch, pass);
    return workspace_bytes(traits, &self);
}

// One for each group of a block of channels.
int64_t gpu_direct_sums(const gpu_traits *traits, const nn_launch *launch, gpu_pass pass)
{
    direct self = describe(traits, launch, pass);
    return self.width == 4 ? strip_blocks(&self) : 0;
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
