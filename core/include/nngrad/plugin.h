// The whole contract between the core and a backend plugin.
//
// A plugin is libnngrad-NAME.so. It exports nn_plugin_entry, and never links the core. It lists
// devices, holds memory and runs plans: lists of kernel launches, prepared once and run many times.
//
// Growth. A struct that starts with `size` only ever gains fields at its end: read a field only if
// `size` covers it. The core sends no instruction or attribute that is newer than the plugin's
// `contract`, and no dtype that the device does not list.
//
// Order. An open device is a queue. `write`, `copy` and `run` may return before their work ends,
// but take effect in the order of the calls. Host memory passed to any call belongs to the caller
// again when the call returns. `release` and `discard` may be called while queued work still uses
// their object. Only `read` and `finish` wait.
//
// Threads. A device is used by one thread at a time, not always the same one. Different devices,
// and `list`, may be used at once. A plugin never aborts, prints, or leaves the caller's signal
// handlers, locale, floating-point mode or CPU affinity changed.
#ifndef NNGRAD_PLUGIN_H
#define NNGRAD_PLUGIN_H

#include <nngrad/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define NN_PLUGIN_ABI 1      // must equal the core's
#define NN_PLUGIN_CONTRACT 4 // rises when something is appended

// ---- Operands -----------------------------------------------------------------------------------

#define NN_NONE (-1)

// A number: `real` for the floating-point dtypes, `integer` for the others.
typedef union nn_number {
    int64_t integer;
    double real;
} nn_number;

// A strided window on the buffer that is bound to a slot. Element (i, j, ...) is element number
// offset + i * strides[0] + j * strides[1] + ... of that buffer. A stride may be zero or negative,
// but no two elements of an output coincide. No output is empty; an input is empty only where a
// kernel's description says so. "Dense" means row-major with no gaps, at any offset.
typedef struct nn_view {
    size_t size;
    int32_t slot;  // NN_NONE for a view that only NN_INSTR_INDEX uses
    int32_t shift; // NN_NONE, or the run's scalar that is added to `offset`; only in a map
    nn_dtype dtype;
    int32_t rank;
    int64_t offset;
    int64_t sizes[NN_MAX_RANK];
    int64_t strides[NN_MAX_RANK];
} nn_view;

// ---- Scalar programs ----------------------------------------------------------------------------

// A program runs once for each element of its domain. Instruction i defines register i, of type
// f32, f64, i32, i64 or bool. A smaller dtype is held in its `in_register` type: bf16 and f16 in
// f32, u8 in i32. Arguments have the instruction's own type, unless stated. Floating-point
// arithmetic is IEEE 754 and carries NaN and infinity, though subnormal numbers may be flushed to
// zero. Integer arithmetic wraps, and never traps.
typedef enum nn_opcode {
    NN_INSTR_LOAD = 0,     // the element of view `number`, in its register type
    NN_INSTR_STORE = 1,    // narrows argument 0 into view `number`; defines no register
    NN_INSTR_INDEX = 2,    // the element number (offset + strides) in view `number`; i32 or i64
    NN_INSTR_CONSTANT = 3, // `number`
    NN_INSTR_SCALAR = 4,   // the run's scalar `number`
    NN_INSTR_RESULT = 5,   // in an epilogue: the kernel's result `number`
    NN_INSTR_YIELD = 6,    // hands argument 0 to accumulator `number` of a reduce, or of `sums`
    NN_INSTR_FAULTED = 7,  // bool: the device holds a fault record

    // Any type to any type. To an integer: towards zero, unspecified when out of range or NaN.
    // To bool: not equal to zero.
    NN_INSTR_CAST = 8,
    // What a store to dtype `number` and a load would leave: bf16 and f16 round to nearest even,
    // u8 keeps the low byte.
    NN_INSTR_NARROW = 9,
    NN_INSTR_SELECT = 10, // bool argument 0 ? argument 1 : argument 2

    // On numbers. Integer division truncates; dividing an integer by zero gives 0.
    NN_INSTR_ADD = 11,
    NN_INSTR_SUB = 12,
    NN_INSTR_MUL = 13,
    NN_INSTR_DIV = 14,
    NN_INSTR_MIN = 15, // NaN if either is NaN
    NN_INSTR_MAX = 16,
    NN_INSTR_NEG = 17,
    NN_INSTR_ABS = 18,

    // Two numbers of one type to bool. Only NOT_EQUAL holds for NaN.
    NN_INSTR_EQUAL = 19,
    NN_INSTR_NOT_EQUAL = 20,
    NN_INSTR_LESS = 21,
    NN_INSTR_LESS_EQUAL = 22,

    // On bool, and bit by bit on integers.
    NN_INSTR_AND = 23,
    NN_INSTR_OR = 24,
    NN_INSTR_XOR = 25,

    // On floats.
    NN_INSTR_FLOOR = 26,
    NN_INSTR_ROUND = 27, // halves go to the even neighbour
    NN_INSTR_SQRT = 28,
    NN_INSTR_LDEXP = 29,    // argument 0 times 2 to the i32 argument 1; unspecified on overflow
    NN_INSTR_EXPONENT = 30, // i32: floor(log2 |x|) of a normal number, else unspecified

    // i32: word (n mod 4) of Philox4x32-10, where n is argument 0 (i32 or i64, not negative). The
    // counter is (low and high half of n / 4, argument 1, argument 2), the key (argument 3,
    // argument 4). Those four are i32.
    NN_INSTR_RANDOM = 31,

    // Optional, on floats, as in C, within 4 units in the last place (SIN and COS: or 2^-22
    // absolute in f32). The core lowers those that `has_instruction` declines.
    NN_INSTR_EXP = 32,
    NN_INSTR_LOG = 33,
    NN_INSTR_EXPM1 = 34,
    NN_INSTR_LOG1P = 35,
    NN_INSTR_SIN = 36,
    NN_INSTR_COS = 37,
    NN_INSTR_ATAN = 38,
    NN_INSTR_TANH = 39,
    NN_INSTR_ERF = 40,
    NN_INSTR_POW = 41,
    NN_INSTR_FMOD = 42
} nn_opcode;

#define NN_MAX_ARGUMENTS 5

typedef struct nn_instruction {
    size_t size;
    nn_opcode opcode;
    nn_dtype type; // of the register defined; for STORE and YIELD, of the argument
    int32_t argument_count;
    int32_t arguments[NN_MAX_ARGUMENTS]; // earlier registers
    nn_number number;
} nn_instruction;

// Every view has the domain's rank and sizes, and is loaded, stored or indexed once. All loads
// come before all stores. Only in a map may a store overlap anything that the launch reads, and
// then only a load with the very same view.
typedef struct nn_program {
    size_t size;
    nn_shape domain;
    int32_t view_count;
    int32_t instruction_count;
    const nn_view *const *views;
    const nn_instruction *const *instructions;
} nn_program;

// ---- Kernels ------------------------------------------------------------------------------------

// The build takes its list of kernels from the names below, which are indented by three spaces.
//
// Views have any strides unless stated. A kernel "with an epilogue" has no `outputs`: it runs
// `epilogue` on each element of its result, and the epilogue stores. Sums of bf16 and f16 are
// made in f32, and reach the epilogue as f32. Results repeat bit for bit from run to run.
//
// Primitives. A plugin registers all eight, for every dtype that its device lists.
//
//   map      Runs `body`. The domain's rank is at least 1, and its last axis is the one along which
//            the first store is closest to contiguous, unless it has `sums`.
//   reduce   Runs `body`, and reduces what it yields over the last attributes[0] axes of its domain
//            (at least one, none empty). attributes[1 + i] is the nn_reduction of accumulator i,
//            and result i of the epilogue, whose domain is the other axes (at least one). Rounding
//            error must not grow in proportion to the length: sum in blocks.
//   scan     inputs: x. outputs: the running sum of x along its last axis. Not bool or u8.
//   matmul   inputs: a [..., M, K], b [..., K, N], of one float dtype, with the same leading sizes
//            (there may be none); K > 0. With an epilogue over [..., M, N].
//   gather   inputs: source, index (i32 or i64). outputs: out, shaped like index; source differs
//            only along axis attributes[0], where it may be empty.
//            out[.., i, ..] = source[.., index[.., i, ..], ..]
//   scatter  inputs: source, index, of one shape. outputs: out, which already holds values and
//            differs only along axis attributes[0]. out[.., index[.., i, ..], ..] gets
//            source[.., i, ..]: added if attributes[1] is 1 (not bool or u8), else the greatest i
//            wins.
//   unfold   inputs: x [N, H, W, C], float. outputs: [N, OH, OW, KH, KW, C], dense, each window's
//            elements, with attributes[NN_WINDOW_FILL] outside the image.
//   fold     inputs: [N, OH, OW, KH, KW, C], float. outputs: [N, H, W, C], dense, for each element
//            the sum over the windows that cover it.
//
// An index outside [0, size) is a fault: gather gives zero for it, scatter skips it, and the
// device keeps a fault record (one of them, if there are several).
//
// Fast kernels. Each is optional; the core decomposes what a plugin lacks or declines. All float
// operands share one dtype unless stated, except statistics (marked *), which are f32 for bf16 and
// f16. Outputs are dense.
//
//   conv              inputs: x [N, H, W, C] dense, w [O, C / groups, KH, KW].
//                     With an epilogue over [N, OH, OW, O].
//   conv_input_grad   inputs: dy [N, OH, OW, O] dense, w. With an epilogue over [N, H, W, C].
//   conv_weight_grad  inputs: x, dy, both dense. With an epilogue over [O, C / groups, KH, KW].
//   dots              inputs: x [M, K] in f32, with M at most 4, and a weight w [N, K] in
//                     attributes[0] bits, all dense. outputs: x w' [M, N] in f32. With 16 bits, w
//                     is one input, bf16 or f16. With 8 or 4 it is u8 codes [N, K * bits / 8], and
//                     scales and minima [N, B] of one float dtype up to f32: in each of a row's B
//                     equal blocks, a number is minimum + scale * code. With 4 bits, byte i of a
//                     block has code i in its low half, and code i + K / B / 2 in its high one.
//   matmul_pair       inputs: a [M, K], b [K, N], and then c [M, R] and d [N, R], both dense, where
//                     R is at most 128. With an epilogue over a b + c d' [M, N].
//   max_pool          inputs: x [N, H, W, C] dense. outputs: y [N, OH, OW, C], and i32 indices
//                     h * W + w of each window's first maximum, or first NaN. Padding never wins;
//                     a window with nothing else gives -infinity and index -1.
//   max_pool_grad     inputs: dy, indices from max_pool, both dense.
//                     With an epilogue over [N, H, W, C].
//   scatter_extremes  inputs: source, index, and x, dense, as scatter's source, index and out; but
//                     the index may have size 1 along any other axis, and then serves all of that.
//                     outputs: x, with each element the extreme of itself and all that goes to it.
//                     attributes[1] is NN_REDUCE_MIN or NN_REDUCE_MAX. Not bool.
//   softmax           inputs: x [rows, n] dense. outputs: y. attributes[0]: 1 for log-softmax.
//   softmax_grad      inputs: dy, y, both dense. outputs: dx. attributes[0] as above.
//   cross_entropy     inputs: logits [rows, n] dense, targets [rows] (i32 or i64). outputs:
//                     *loss [rows] = logsumexp - logits[target], *logsumexp [rows]. The loss is 0
//                     where the target is attributes[0]; any other target outside [0, n) is a
//                     fault.
//   layer_norm        inputs: x [rows, n], weight [n], bias [n], all dense. outputs: y,
//                     *mean [rows], *rstd [rows] = 1 / sqrt(variance + attributes[0].real).
//                     attributes[1]: 1 for RMS norm, where the mean is taken to be 0.
//   layer_norm_grad   inputs: dy, x, weight, *mean, *rstd, all dense. outputs: dx. Attributes as
//                     above.
//   attention         Version 2. inputs: q [B, Tq, H, D], k [B, Tk, Hk, D], v [B, Tk, Hk, Dv], each
//                     with a last stride of 1, and then one for each nn_attention_feature that has
//                     one. Head h uses key head h / (H / Hk). outputs: y [B, Tq, H, Dv], and
//                     *logsumexp [B, H, Tq] of the scores. A query that sees no key gives y = 0 and
//                     -infinity.
//   attention_grad    Version 2. inputs: dy, q, k, v, y (last strides of 1), *logsumexp (dense),
//                     and those of the features. outputs: dq, dk, dv, and, if
//                     attributes[SCORE_SUMS] is some G > 0, *ds [G, H, Tq, Tk]. G divides B, and
//                     ds[g] is the gradient of the scores, summed over batches g * B / G to
//                     (g + 1) * B / G - 1.
//   complex_mul       inputs: a [..., 2], b [..., 2], dense, f32 or f64, whose last axis is the
//   real
//                     and the imaginary part. Their shapes broadcast. outputs: their product.
//   fft               inputs: such a z [outer, n, inner, 2]. outputs: for each k below n, SCALE
//   times
//                     the sum over j of z[:, j] exp(-2 pi i j k / n), or with +2 pi if INVERSE
//                     is 1.
//   rfft              inputs: a real x [outer, n, inner] dense. outputs: its first m <= n / 2 + 1
//                     modes [outer, m, inner, 2], as fft's. If MIRRORED is 1, those with
//                     0 < 2 k < n are doubled.
//   irfft             inputs: such modes, dense. outputs: x, by the transpose of that linear map.
//   solve_triangular  inputs: a [B, n, n], b [B, n, k], f32 or f64. outputs: the x with a x = b.
//                     Only a's lower triangle counts, or its upper one if attributes[0] is 1. If
//                     attributes[1] is 1, ones stand in for its diagonal.
//   cholesky          inputs: a [B, m, n], f32 or f64: the first n <= m columns of a symmetric
//                     matrix, of which only the lower triangle counts. outputs: those columns of
//                     its lower triangular factor, with zeros above. The first pivot that is not
//                     positive leaves 0 or NaN on the diagonal, and later columns unspecified.
//   lu                inputs: a [B, m, n], f32 or f64, with n <= m. outputs: U, and below it L
//                     without its diagonal of ones, [B, m, n]; and i32 order [B, m]. Row i of L U
//                     is row order[i] of a. Each pivot is the first largest of what is left of its
//                     column; below one that is zero, L is too.
//
// A custom op's kernel has the op's name, dense inputs and outputs, and its attributes as reals.

typedef enum nn_reduction {
    NN_REDUCE_SUM = 0, // of numbers, as all of these
    NN_REDUCE_PRODUCT = 1,
    NN_REDUCE_MIN = 2, // NaN if any is NaN
    NN_REDUCE_MAX = 3,
    // The row-major position, over the reduced axes, of the first extreme or first NaN. The result
    // is i32 or i64, as its NN_INSTR_RESULT says.
    NN_REDUCE_ARGMIN = 4,
    NN_REDUCE_ARGMAX = 5
} nn_reduction;

// The attributes of unfold, fold, the convolutions and the pools. Element (kh, kw) of window
// (oh, ow) is row oh * STRIDE_H - PAD_TOP + kh * DILATION_H, and likewise across. The sizes of the
// operands say how many windows there are, so the last ones may reach past the image.
enum {
    NN_WINDOW_SIZE_H = 0,
    NN_WINDOW_SIZE_W = 1,
    NN_WINDOW_STRIDE_H = 2,
    NN_WINDOW_STRIDE_W = 3,
    NN_WINDOW_PAD_TOP = 4,
    NN_WINDOW_PAD_LEFT = 5,
    NN_WINDOW_DILATION_H = 6,
    NN_WINDOW_DILATION_W = 7,
    NN_WINDOW_GROUPS = 8, // 1 except in convolutions
    NN_WINDOW_FILL = 9    // real; 0 except in unfold
};

// The attributes of the Fourier transforms. The first is real.
enum { NN_FFT_SCALE = 0, NN_FFT_INVERSE = 1, NN_FFT_MIRRORED = 1 };

// The core cuts a solve_triangular, cholesky or lu that a plugin declines into smaller ones and
// matrix products, until n is at most this. So a kernel for those alone serves every size.
enum { NN_PANEL = 32 };

// The attributes of attention. Those marked $ may come from a run's scalars. The diagonals lie in
// [-Tq, Tk].
enum {
    NN_ATTENTION_SCALE = 0,          // $ real: the scores start as scale * q . k
    NN_ATTENTION_CAUSAL = 1,         // 1: query i sees only the keys j <= i + attributes[DIAGONAL]
    NN_ATTENTION_DIAGONAL = 2,       // $
    NN_ATTENTION_FEATURES = 3,       // a set of nn_attention_feature
    NN_ATTENTION_FIRST_DIAGONAL = 4, // $
    NN_ATTENTION_CAP = 5,            // $ real, above 0
    NN_ATTENTION_DROPOUT = 6,        // $ real: a probability that f32 holds
    NN_ATTENTION_KEPT_SCALE = 7,     // $ real
    NN_ATTENTION_SCORE_SUMS = 8      // 0 except in attention_grad
};

// The first four have an input each, in this order.
typedef enum nn_attention_feature {
    // Added to the scores. Each has four axes, with the size of [B, H, Tq, Tk] or 1.
    NN_ATTENTION_MASKED = 1,
    NN_ATTENTION_BIASED = 2,
    // i32 spans [B, T, 2], where T = Tq = Tk. The positions form runs, and each has the first
    // position of its run and the one after the last. A query sees only the keys of its run.
    NN_ATTENTION_PACKED = 4,
    // i32 [4]: arguments 1 to 4 of NN_INSTR_RANDOM. Weight n of the softmax [B, H, Tq, Tk] becomes
    // 0 if the low 24 bits of word n are below 2^24 * DROPOUT, and else is multiplied by
    // KEPT_SCALE.
    NN_ATTENTION_DROPPED = 8,
    NN_ATTENTION_WINDOWED = 16, // query i sees only the keys j >= i + FIRST_DIAGONAL
    NN_ATTENTION_CAPPED = 32,   // before the additions, a score s becomes CAP * tanh(s / CAP)
    // A query that sees no key gives y = NaN, and leaves the gradients unspecified.
    NN_ATTENTION_UNGUARDED = 64
} nn_attention_feature;

typedef struct nn_launch {
    size_t size;
    int32_t kernel; // position in the plugin's `kernels`
    // Launches of one stage are neighbours in the plan, and may run in any order or at once. Each
    // needs all earlier stages to be complete.
    int32_t stage;
    int32_t tag; // goes into the fault record
    int32_t input_count;
    int32_t output_count;
    int32_t attribute_count;
    const nn_view *const *inputs;
    const nn_view *const *outputs;
    const nn_number *attributes;
    const nn_program *body;     // or NULL
    const nn_program *epilogue; // or NULL
    const nn_view *workspace;   // u8 scratch memory, as asked for by the kernel, or NULL
    // Only in matmul, the convolutions and attention, with their gradients, on f32: factors may be
    // rounded to nearest, to 11 significant bits or more. Their range and the sums stay f32's. A
    // kernel may ignore this.
    bool rough_products;
    // NULL, or for each attribute NN_NONE or the run's scalar that holds its value instead. Only
    // where a kernel's description says so.
    const int32_t *attribute_scalars;
    // NULL, unless the kernel's `count_sums` gave P > 0. The epilogue, or a map's body, then yields
    // f32 to A <= 4 accumulators, and the kernel fills this dense f32 [A, P, N], where N is that
    // program's last size. Over P it adds up to all that was yielded in each column, in any shares.
    const nn_view *sums;
} nn_launch;

typedef struct nn_plan {
    size_t size;
    int32_t launch_count;
    int32_t slot_count;
    int32_t scalar_count;
    // From this launch on, variables are overwritten: a run that gets here must not stop early.
    int32_t first_commit;
    const nn_launch *const *launches;
} nn_plan;

// ---- Devices ------------------------------------------------------------------------------------

// A plugin defines these three as it likes.
typedef struct nn_queue nn_queue;       // an open device
typedef struct nn_buffer nn_buffer;     // device memory
typedef struct nn_prepared nn_prepared; // a plan, ready to run

typedef struct nn_kernel {
    size_t size;
    const char *name;
    int32_t version; // of the kernel's description: 1, unless that says otherwise
    // Whether the kernel takes this launch; NULL takes all. It is asked before fusion and
    // placement, so only dtypes, sizes and attributes are final. Never asked of a primitive.
    bool (*supports)(nn_queue *queue, const nn_launch *launch);
    // Bytes of scratch memory that the launch needs; NULL needs none. Slots and offsets are not
    // final yet; everything else is.
    int64_t (*workspace)(nn_queue *queue, const nn_launch *launch);
    const void *data; // the plugin's own
    // For a fast kernel that has outputs: whether it can also hand its first one to an epilogue
    // over that output's shape. A launch with an epilogue then has NULL for `outputs[0]`.
    bool takes_epilogue;
    // Whether the kernel is faster with this longer epilogue than with a map after it. NULL:
    // always. The epilogue may still have stores that will be dropped, among its other
    // instructions.
    bool (*wants_epilogue)(nn_queue *queue, const nn_launch *launch);
    // Asked about a launch that yields, and whose `sums` has P = 1: the P that the kernel
    // wants. With 0, or if this is NULL, a reduce reads the results again instead.
    int64_t (*count_sums)(nn_queue *queue, const nn_launch *launch);
    // For matmul or a fast kernel: bit i says that input i may be bf16 or f16 where f32 is due. The
    // launch that `supports` sees has f32.
    uint32_t narrow_inputs;
    // Likewise, bit i says that output i need not be dense. Its last stride is 1, and its rows then
    // start at multiples of 16 bytes.
    uint32_t strided_outputs;
    // For cross_entropy: whether it can also run an epilogue over the logits' shape, whose result
    // is the row's logsumexp. It stores its outputs all the same.
    bool takes_row_epilogue;
} nn_kernel;

// One device, as `list` reports it. The core copies it.
typedef struct nn_device_entry {
    size_t size;
    const char *name;
    nn_device_kind kind;
    bool discrete; // a GPU with memory of its own
    int64_t memory_bytes;
    const char *card;    // equal for one card seen through two APIs, such as a PCI address; or NULL
    const char *details; // a JSON object for nnprobe, or NULL
    uint32_t dtypes;     // those that `open` would report, for error messages; 0 if unknown
    bool may_be_slow;    // a GPU that is chosen only after it is timed against the CPU
    // Ranks the APIs of one card for large products: 1 for each dtype that matrix units take, and
    // more for a faster way to them.
    int64_t product_grade;
} nn_device_entry;

// The core's services for one call of `list`, or for the life of one open device.
typedef struct nn_host {
    size_t size;
    void *self; // the first argument of each function here
    // Says why the current call fails. Returns `status`, for the plugin to return in turn.
    nn_status (*fail)(void *self, nn_status status, const char *message);
    void (*log)(void *self, nn_log_level level, const char *message);
    void (*add_device)(void *self, const nn_device_entry *device); // during `list`
    bool (*interrupted)(void *self); // cheap, and callable from any thread
    int32_t threads;                 // 0: the plugin decides
    nn_pinning pinning;
    const char *cache_directory; // may not exist yet; NULL: keep nothing on disk
} nn_host;

// What an open device can do. The core sets `size` and generous defaults; `open` lowers them.
typedef struct nn_limits {
    size_t size;
    // Bit (1 << dtype) for each; f32, i32 and bool are required. The default has the dtypes up to
    // NN_BOOL, and `open` adds any later one that it can load and store.
    uint32_t dtypes;
    int32_t max_buffers; // distinct slots in a launch, plus one if it uses the fault record; >= 4
    int32_t max_views;   // in a program; >= 8
    int32_t max_instructions; // in a program; >= 32
    int32_t alignment;        // bytes, a power of two: every dense temporary starts at a multiple
    // An nn_buffer pointer is the address of its bytes. One that is only read may then be a
    // program's own array, which is aligned to its elements and has no bytes to spare. One
    // that is written may be a part of a buffer, whose start and length are multiples of
    // `alignment`.
    bool host_memory;
    int64_t max_buffer_bytes; // the largest buffer that can be allocated and bound
} nn_limits;

typedef struct nn_run {
    size_t size;
    // By slot. Slots that the plan only reads may share a buffer. A training loop cycles through a
    // few such tables, so whatever is derived from one is worth keeping.
    nn_buffer *const *buffers;
    const nn_number *scalars;
    double *seconds; // NULL, or room for each launch's time; the run then ends before it returns
} nn_run;

typedef struct nn_fault {
    size_t size;
    bool found;
    int32_t tag;   // the launch's
    int64_t index; // the bad one
    int64_t bound; // the size that it had to be below
} nn_fault;

typedef struct nn_plugin {
    size_t size;
    int32_t abi;      // NN_PLUGIN_ABI
    int32_t contract; // NN_PLUGIN_CONTRACT
    const char *name;
    const char *version;
    int32_t kernel_count;
    const nn_kernel *const *kernels;

    // Calls host->add_device for each device, always in the same order. With none, fails and says
    // what is missing.
    nn_status (*list)(const nn_host *host);
    nn_status (*open)(const nn_host *host, int32_t index, nn_limits *limits, nn_queue **queue);
    // Called after every buffer is released and every plan discarded.
    void (*close)(nn_queue *queue);

    // `bytes` is a positive multiple of 64. The content is unspecified.
    nn_status (*allocate)(nn_queue *queue, int64_t bytes, nn_buffer **buffer);
    void (*release)(nn_queue *queue, nn_buffer *buffer);
    // Each moves the first `bytes` (> 0) of a buffer.
    nn_status (*write)(nn_queue *queue, nn_buffer *to, const void *from, int64_t bytes);
    nn_status (*read)(nn_queue *queue, void *to, nn_buffer *from, int64_t bytes);
    nn_status (*copy)(nn_queue *queue, nn_buffer *to, nn_buffer *from, int64_t bytes);
    // Waits for all queued work, hands over the fault record and clears it. The core calls this
    // after every `read`.
    nn_status (*finish)(nn_queue *queue, nn_fault *fault);

    // The plan, and all that it points to, stays valid until `discard`.
    nn_status (*prepare)(nn_queue *queue, const nn_plan *plan, nn_prepared **prepared);
    // Should allocate nothing. May stop with NN_ERROR_INTERRUPTED before `first_commit`.
    nn_status (*run)(nn_queue *queue, nn_prepared *prepared, const nn_run *run);
    void (*discard)(nn_queue *queue, nn_prepared *prepared);

    // The rest may be NULL.
    // Whether an optional instruction is there for f32 or f64. NULL: none is.
    bool (*has_instruction)(nn_queue *queue, nn_opcode opcode, nn_dtype type);
    // A JSON object about the open device (threads, counters), valid until the next call.
    const char *(*describe)(nn_queue *queue);
    // About how much memory `discard` would free, by which the core bounds the plans that it keeps.
    int64_t (*prepared_bytes)(nn_queue *queue, const nn_prepared *prepared);
} nn_plugin;

// The one symbol that a plugin exports. The table lives for ever: plugins are never unloaded.
NN_API const nn_plugin *nn_plugin_entry(void);

#ifdef __cplusplus
}
#endif

#endif
