// Sums down the columns of a matrix, as for a bias or for batch norm, with no pass of their own.
//
// A kernel that goes over those elements anyway takes the reduction's body into its epilogue, and
// leaves a few partial sums for each column. The reduction stays, and adds up only those.
#include "plan/planner.h"

enum { HOST_WINDOW = 16 }; // tasks; a sum is built soon after what it reads

// A reduction whose body has gone to a host's accumulators, from `first` on.
typedef struct guest {
    task *reduce;
    const task *host;
    int32_t first;
} guest;

static int32_t accumulator_count(const task *reduce)
{
    return reduce->attribute_count - 1;
}

static bool only_sums_f32(const task *self)
{
    bool holds = self->kind == TASK_REDUCE;
    for (int32_t i = 0; holds && i < accumulator_count(self); i++)
        holds = self->attributes[1 + i].integer == NN_REDUCE_SUM;
    const program *body = &self->parts[PART_BODY];
    for (int32_t i = 0; holds && i < body->count; i++)
        holds = body->steps[i].opcode != NN_INSTR_YIELD || body->steps[i].type == NN_F32;
    return holds;
}

// Gives the body a domain whose last axis has all the kept elements, if strides allow it.
static bool body_over(planner *p, const task *reduce, const nn_shape *domain, program *body)
{
    const program *own = &reduce->parts[PART_BODY];
    const nn_shape *kept = &reduce->parts[PART_TAIL].shape;
    if (domain->rank < 2 || shape_count(domain) != shape_count(&own->shape) ||
        domain->sizes[domain->rank - 1] != shape_count(kept))
        return false;
    axis_order order = row_major;
    for (int32_t axis = 0; axis < own->shape.rank; axis++)
        order.axes[axis] = (axis + kept->rank) % own->shape.rank;
    *body = program_permuted(p, own, order);
    return program_reshape(p, body, domain);
}

// A map's domain is free, and becomes the reduced axes and then one for the kept elements.
static bool share_a_domain(planner *p, task *host, const task *reduce, program *body)
{
    program *tail = &host->parts[PART_TAIL];
    if (host->kind == TASK_KERNEL || host->parts[PART_SUMS].count)
        return body_over(p, reduce, &tail->shape, body);
    const nn_shape *own = &reduce->parts[PART_BODY].shape;
    const nn_shape *kept = &reduce->parts[PART_TAIL].shape;
    nn_shape domain = {0};
    for (int32_t axis = kept->rank; axis < own->rank; axis++)
        domain.sizes[domain.rank++] = own->sizes[axis];
    domain.sizes[domain.rank++] = shape_count(kept);
    return kept->rank > 0 && body_over(p, reduce, &domain, body) && align_with(p, tail, body);
}

static bool shares_a_full_access(const program *a, const program *b)
{
    for (int32_t i = 0; i < a->count && shape_equal(&a->shape, &b->shape); i++)
        for (int32_t k = 0; k < b->count && access_is_full(a->steps[i].place, &a->shape); k++)
            if (b->steps[k].place && access_equal(a->steps[i].place, b->steps[k].place))
                return true;
    return false;
}

// Whether the host has some of the body's elements at hand. A kernel with outputs of its own, such
// as a norm, has those of its inputs; a product's lie elsewhere.
static bool saves_a_read(const task *host, const program *body)
{
    bool saves = shares_a_full_access(body, &host->parts[PART_TAIL]);
    for (int32_t i = 0; i < host->input_count && host->first_output.count; i++)
        saves = saves || shares_a_full_access(body, &host->parts[PART_OPERANDS + i]);
    return saves;
}

static int32_t sums_of(const task *host)
{
    return host->parts[PART_SUMS].count ? (int32_t)host->parts[PART_SUMS].shape.sizes[0] : 0;
}

static program sums_operand(planner *p, int32_t count, int64_t partials, const program *tail)
{
    nn_shape shape = NN_SHAPE(count, partials, tail->shape.sizes[tail->shape.rank - 1]);
    const access *place = access_create(p, NN_F32, &shape, row_major);
    return formula_of_step(p, &shape, (step){.opcode = NN_INSTR_STORE, .place = place});
}

// Returns how many partial sums the host wants for each column, or 0 if it declines.
static int64_t offer_body(planner *p, task *host, const task *reduce, int32_t count)
{
    program *tail = &host->parts[PART_TAIL];
    program body;
    if (!share_a_domain(p, host, reduce, &body) || !saves_a_read(host, &body))
        return 0;
    body = program_renumbered(p, &body, sums_of(host));
    program_append(p, tail, &body, true);
    program_prune(p, tail);
    host->parts[PART_SUMS] = sums_operand(p, count, 1, tail);
    if (has_hazard(host) || !task_fits(p, host))
        return 0;
    return kernel_row(p, host->kernel).count_sums(p->nn->device.queue, trial_launch(p, host));
}

// Leaves the host as it was if it cannot.
static bool take_body(planner *p, task *host, const task *reduce)
{
    program tail = host->parts[PART_TAIL];
    program sums = host->parts[PART_SUMS];
    int32_t count = sums_of(host) + accumulator_count(reduce);
    if (host->kind == TASK_REDUCE || host->overwrites || tail.count == 0 ||
        count > MAX_ACCUMULATORS || !kernel_row(p, host->kernel).count_sums)
        return false;
    int64_t partials = offer_body(p, host, reduce, count);
    if (partials > 0) {
        host->parts[PART_SUMS] = sums_operand(p, count, partials, &host->parts[PART_TAIL]);
        return true;
    }
    host->parts[PART_TAIL] = tail;
    host->parts[PART_SUMS] = sums;
    return false;
}

static void read_partial_sums(planner *p, const guest *self)
{
    const program *sums = &self->host->parts[PART_SUMS];
    int64_t partials = sums->shape.sizes[1];
    int64_t columns = sums->shape.sizes[2];
    nn_shape domain = self->reduce->parts[PART_TAIL].shape;
    access layout = {.memory = sums->steps[0].place->memory, .shift = NN_NONE, .dtype = NN_F32};
    access_lay_out(&layout, &domain, row_major);
    layout.strides[domain.rank] = partials > 1 ? columns : 0;
    domain.sizes[domain.rank++] = partials;
    program body = {.shape = domain};
    for (int32_t i = 0; i < accumulator_count(self->reduce); i++) {
        layout.offset = (self->first + i) * partials * columns;
        step load = {.opcode = NN_INSTR_LOAD, .type = NN_F32, .place = access_copy(p, &layout)};
        int32_t term = program_add(p, &body, load);
        program_add(p, &body, (step){NN_INSTR_YIELD, NN_F32, 1, {term}, {.integer = i}, NULL});
    }
    program_prune(p, &body);
    self->reduce->parts[PART_BODY] = body;
    self->reduce->attributes[0].integer = 1;
}

void move_column_sums(planner *p)
{
    guest *guests = scratch(p, p->tasks.count, sizeof *guests);
    int32_t count = 0;
    for (int32_t i = 0; i < p->tasks.count; i++) {
        task *reduce = p->tasks.items[i];
        if (!reduce || !only_sums_f32(reduce))
            continue;
        int32_t earliest = last_writer(&reduce->parts[PART_BODY]);
        for (int32_t k = i - 1; k >= 0 && k >= earliest && k >= i - HOST_WINDOW; k--) {
            task *host = p->tasks.items[k];
            if (!host || !take_body(p, host, reduce))
                continue;
            guests[count++] = (guest){reduce, host, sums_of(host) - accumulator_count(reduce)};
            break;
        }
    }
    for (int32_t i = 0; i < count; i++) // a host's sums are final only now
        read_partial_sums(p, &guests[i]);
}
