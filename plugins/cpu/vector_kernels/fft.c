// Fourier transforms along axis 1 of [outer, n, inner, 2], or of a real [outer, n, inner].
//
// A task copies a bundle of lines, or a single line, into its own memory (see transform.h), works
// there, and copies the result out. Every case comes down to a forward complex transform:
//
//     an inverse               is the transform of the points in reverse
//     n real points, n even    are n / 2 complex ones, whose modes are then taken apart
//     n real points, n odd     get imaginary parts of zero
#include "transform.h"

enum {
    // In complex points. From this length on a bundle outgrows L1, and a single line fills vectors.
    SHORTEST_SINGLE = 512,
    SHORTEST_LONE = 64, // for a line that has too few others to make a bundle
    // A bundle of neighbours moves whole cache lines, which is worth some way past L2.
    LONGEST_BUNDLE = 1 << 15,
    MARGIN = 2 * LANES // reals before each buffer, for load_backwards
};

// The lines of an operand. Those of reals have one part.
typedef struct side {
    int64_t count, parts;
    int64_t spacing; // of its elements in a buffer, counted in parts
} side;

typedef struct fourier fourier;

// From the input in z to the output, whose buffer it returns.
typedef real *line_function(const fourier *plan, real *z, real *spare);

struct fourier {
    const transform *core;
    line_function *function;
    side from, to;
    int64_t n, inner, lines;
    int64_t lines_at_once, items;
    real scale;
    bool flag;          // the second attribute
    int64_t task_bytes; // in the workspace, or 0 if the buffers are in the scratch
};

// ---- Copying lines ------------------------------------------------------------------------------

static void copy_either_way(const task *task, matrix buffer, matrix memory, int64_t rows,
                            int64_t columns, bool stores)
{
    copy_block(task->queue, sizeof(real), stores ? memory : buffer, stores ? buffer : memory, rows,
               columns);
}

// Neighbouring lines lie side by side as pairs, until the next index of `outer` begins.
static void copy_neighbours(const fourier *plan, const task *task, const side *side, real *z,
                            real *memory, span lines, bool stores)
{
    int64_t parts = side->parts;
    for (int64_t k = 0; stores && parts == 2 && k < side->count; k++)
        store_pairs(z + 2 * k * LANES, ((numbers *)z)[k]);
    for (int64_t done = 0, run; done < lines.count; done += run) {
        int64_t outer = (lines.first + done) / plan->inner;
        int64_t inner = (lines.first + done) % plan->inner;
        run = min(lines.count - done, plan->inner - inner);
        real *start = memory + (outer * side->count * plan->inner + inner) * parts;
        copy_either_way(task, (matrix){(char *)(z + done * parts), side->spacing * LANES, 1},
                        (matrix){(char *)start, plan->inner * parts, 1}, side->count, run * parts,
                        stores);
    }
    for (int64_t k = 0; !stores && parts == 2 && k < side->count; k++)
        ((numbers *)z)[k] = load_pairs(z + 2 * k * LANES);
}

static void copy_lines(const fourier *plan, const task *task, real *z, span lines, bool stores)
{
    const side *side = stores ? &plan->to : &plan->from;
    real *memory = (real *)(stores ? output_of(task, 0) : input_of(task, 0));
    int64_t reals = side->count * side->parts;
    int64_t outer = lines.first / plan->inner;
    char *start =
        (char *)(memory + outer * reals * plan->inner + lines.first % plan->inner * side->parts);
    if (plan->core->is_single)
        copy_either_way(task, (matrix){(char *)z, side->spacing, 1},
                        (matrix){start, plan->inner * side->parts, 1}, side->count, side->parts,
                        stores);
    else if (plan->inner == 1)
        copy_either_way(task, (matrix){(char *)z, side->spacing / side->parts * LANES, 1},
                        (matrix){start, 1, reals}, reals, lines.count, stores);
    else
        copy_neighbours(plan, task, side, z, memory, lines, stores);
}

// ---- The three transforms -----------------------------------------------------------------------

// Point n is point 0 again.
static void wrap_around(const transform *core, real *z)
{
    memcpy(z + core->n * pitch_of(core), z, (size_t)pitch_of(core) * sizeof *z);
}

static void scale_points(const transform *core, real *z, int64_t count, real scale)
{
    for (int64_t i = 0; scale != 1 && i < count * pitch_of(core); i += LANES)
        store(z + i, load(z + i) * scale);
}

static real *run_inverse(const transform *core, real *z, real *spare, real scale)
{
    wrap_around(core, z);
    for (int64_t k = 0; k < core->n; k += step_of(core))
        store_points(core, spare, k, scaled(load_backwards(core, z, core->n - k), scale));
    return NAMED(run_transform)(core, spare, z);
}

static real *fft(const fourier *plan, real *z, real *spare)
{
    if (plan->flag)
        return run_inverse(plan->core, z, spare, plan->scale);
    scale_points(plan->core, z, plan->n, plan->scale);
    return NAMED(run_transform)(plan->core, z, spare);
}

// Between the modes of n real points and those of n / 2 complex ones, in either direction:
// (p + q*) - i exp(-2 pi i k / n) (p - q*), where one of p and q runs backwards through z.
INLINE void unmirror(const transform *core, real *to, const real *z, int64_t count, real scale,
                     bool inverse)
{
    transform own = *core; // which the stores cannot change
    for (int64_t k = 0; k < count; k += step_of(&own)) {
        numbers forwards = load_points(&own, z, k);
        numbers backwards = load_backwards(&own, z, own.n - k);
        numbers p = inverse ? backwards : forwards;
        numbers q = conjugate(inverse ? forwards : backwards);
        numbers odd = multiply(turned(subtract(p, q)), load_factors(&own, own.half_roots, k));
        store_points(&own, to, k, scaled(add(add(p, q), odd), scale));
    }
}

// Modes 0 and n / 2 are their own mirrors: real, and never doubled.
static void weigh_own_mirrors(const fourier *plan, real *z, int64_t modes, real weight)
{
    int64_t width = pitch_of(plan->core) / 2;
    int64_t both[] = {0, plan->n / 2};
    for (int i = 0; i < (plan->n % 2 == 0 ? 2 : 1) && both[i] < modes; i++) {
        real *mode = z + both[i] * 2 * width;
        for (int64_t lane = 0; lane < width; lane++) {
            mode[lane] *= weight;
            mode[width + lane] = 0;
        }
    }
}

static real *rfft(const fourier *plan, real *z, real *spare)
{
    const transform *core = plan->core;
    real mirror = plan->flag ? 2 : 1;
    real *modes = NAMED(run_transform)(core, z, spare);
    if (plan->n % 2 == 0) {
        real *other = modes == z ? spare : z;
        wrap_around(core, modes);
        unmirror(core, other, modes, plan->to.count, plan->scale * mirror / 2, false);
        modes = other;
    } else {
        scale_points(core, modes, plan->to.count, plan->scale * mirror);
    }
    weigh_own_mirrors(plan, modes, plan->to.count, 1 / mirror);
    return modes;
}

static real *irfft(const fourier *plan, real *z, real *spare)
{
    const transform *core = plan->core;
    real mirror = plan->flag ? 2 : 1;
    clear_points(core, z, plan->from.count, core->n + 1);
    if (plan->n % 2 != 0) {
        weigh_own_mirrors(plan, z, plan->from.count, 1 / mirror);
        return run_inverse(core, z, spare, plan->scale * mirror);
    }
    weigh_own_mirrors(plan, z, plan->from.count, 2 / mirror);
    unmirror(core, spare, z, core->n, plan->scale * mirror / 2, true);
    return NAMED(run_transform)(core, spare, z);
}

// ---- Tasks --------------------------------------------------------------------------------------

static int64_t buffers_bytes(const fourier *plan)
{
    return round_up(2 * (MARGIN + plan->core->room) * (int64_t)sizeof(real), CACHE_LINE);
}

static void transform_lines(const void *state, const task *task)
{
    const fourier *plan = state;
    char *own =
        plan->task_bytes ? workspace_of(task) + task->index * plan->task_bytes : task->scratch;
    if (plan->task_bytes || !task->resumed) // leftovers in unused lanes might be slow subnormals
        memset(own, 0, (size_t)buffers_bytes(plan));
    real *z = (real *)own + MARGIN;
    real *spare = z + plan->core->room + MARGIN;
    span items = part_of(plan->items, task->index, task->count, 1);
    for (int64_t item = items.first; item < items.first + items.count; item++) {
        span lines = block_of(plan->lines, item, plan->lines_at_once);
        if (plan->from.spacing > plan->from.parts)
            clear_points(plan->core, z, 0, plan->n);
        copy_lines(plan, task, z, lines, false);
        copy_lines(plan, task, plan->function(plan, z, spare), lines, true);
    }
}

static side side_of(const nn_view *view)
{
    bool is_complex = view->rank == 4;
    return (side){view->sizes[1], is_complex ? 2 : 1, is_complex || view->sizes[1] % 2 ? 2 : 1};
}

static bool goes_singly(const fourier *plan, int64_t points)
{
    if (plan->lines < LANES / 2)
        return points >= SHORTEST_LONE;
    return plan->inner < LANES / 2 ? points >= SHORTEST_SINGLE : points > LONGEST_BUNDLE;
}

static void plan_fourier(builder *builder, line_function *function)
{
    const nn_launch *launch = builder->launch;
    fourier *plan = plan_memory(builder, sizeof *plan);
    *plan = (fourier){.function = function,
                      .from = side_of(launch->inputs[0]),
                      .to = side_of(launch->outputs[0]),
                      .inner = launch->inputs[0]->sizes[2],
                      .scale = (real)launch->attributes[NN_FFT_SCALE].real,
                      .flag = launch->attributes[NN_FFT_INVERSE].integer};
    plan->n = max(plan->from.count, plan->to.count);
    plan->lines = launch->inputs[0]->sizes[0] * plan->inner;
    bool halves = function != fft && plan->n % 2 == 0;
    int64_t points = halves ? plan->n / 2 : plan->n;
    plan->core = NAMED(plan_transform)(builder, points, goes_singly(plan, points), halves);
    plan->lines_at_once = plan->core->is_single ? 1 : LANES;
    plan->items = divide_up(plan->lines, plan->lines_at_once);

    double cost = (double)plan->items * NAMED(transform_cost)(plan->core);
    int64_t tasks = count_tasks(builder, cost, plan->items);
    if (has_long_lines(launch)) {
        tasks = min(tasks, builder->threads);
        plan->task_bytes = buffers_bytes(plan);
        reserve(&builder->workspace, tasks * plan->task_bytes);
    }
    add_job(builder, transform_lines, plan, tasks, cost,
            plan->task_bytes ? 0 : buffers_bytes(plan));
}

void EACH_WIDTH(plan_fft)(builder *builder)
{
    plan_fourier(builder, fft);
}

void EACH_WIDTH(plan_rfft)(builder *builder)
{
    plan_fourier(builder, rfft);
}

void EACH_WIDTH(plan_irfft)(builder *builder)
{
    plan_fourier(builder, irfft);
}
