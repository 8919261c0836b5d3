// Matching a new node against the table, by backtracking, and giving it its shortcut.
#include "graph/precision.h"
#include "rewrite/pattern.h"
#include "rewrite/rewrite.h"

// These bound the time and the stack that one node can take, whatever lies behind it.
enum { MAX_STEPS = 1000, MAX_OPENED_PRODUCTS = 6, MAX_NUMBER_DEPTH = 16, MAX_BYPASSED = 128 };

// ---- Looking through nodes ----------------------------------------------------------------------

static bool bypass_serial(match *m, int64_t serial)
{
    for (int32_t i = 0; i < m->found.bypassed_count; i++)
        if (m->bypassed[i].integer == serial)
            return true;
    if (m->found.bypassed_count == MAX_BYPASSED)
        return false;
    m->bypassed[m->found.bypassed_count++].integer = serial;
    return true;
}

// A variable's value is never looked into: its gradient stops there.
bool bypass(match *m, const node *subject)
{
    m->found.has_rough |= subject->rough;
    m->found.has_exact |= subject->op->multiplies && !subject->rough;
    return !subject->variable && (subject == m->root || bypass_serial(m, subject->serial));
}

static bool is_float_cast(const node *subject)
{
    return subject->op == &op_cast && nn_dtype_is_float(subject->type.dtype) &&
           nn_dtype_is_float(subject->inputs[0]->type.dtype);
}

static bool undoes_permute(const node *subject)
{
    bool undoes = subject->op == &op_permute && subject->inputs[0]->op == &op_permute;
    for (int32_t axis = 0; undoes && axis < subject->attribute_count; axis++)
        undoes = subject->inputs[0]->attributes[subject->attributes[axis].integer].integer == axis;
    return undoes;
}

node *look_through(match *m, const node *subject, bool may_round)
{
    if (subject == m->root || subject->input_count == 0)
        return NULL;
    node *input = subject->inputs[0];
    if (undoes_permute(subject))
        return bypass(m, subject) && bypass(m, input) ? input->inputs[0] : NULL;
    nn_dtype dtype = subject->type.dtype;
    bool keeps = subject->op->form == FORM_RESHAPE;
    if (is_float_cast(subject) && !input->weak) {
        nn_dtype least = may_round ? m->root->type.dtype : input->type.dtype;
        keeps = dtype == least || nn_dtype_size(dtype) > nn_dtype_size(least) ||
                nn_dtype_size(dtype) > nn_dtype_size(input->type.dtype);
    }
    return keeps && bypass(m, subject) ? input : NULL;
}

// A number that is an input of a compiled step is another op, and so stays unknown.
static double number_behind(match *m, const node *subject, int32_t depth)
{
    const op_def *op = subject->op;
    bool is_float = nn_dtype_is_float(subject->type.dtype);
    double value = NAN;
    if (op == &op_scalar || op == &op_literal)
        value = is_float ? subject->attributes[0].real : (double)subject->attributes[0].integer;
    else if (depth == 0 || (!is_float && op->form == FORM_MAP))
        return NAN;
    else if (op->form == FORM_RESHAPE || op == &op_broadcast || op == &op_cast)
        value = number_behind(m, subject->inputs[0], depth - 1);
    else if (op == &op_sqrt.def || op == &op_rsqrt.def)
        value = pow(number_behind(m, subject->inputs[0], depth - 1), op == &op_sqrt.def ? .5 : -.5);
    else if (op == &op_mul.def || op == &op_div.def) {
        value = number_behind(m, subject->inputs[0], depth / 2);
        double other = isnan(value) ? NAN : number_behind(m, subject->inputs[1], depth / 2);
        value = op == &op_mul.def ? value * other : value / other;
    }
    return !isnan(value) && bypass(m, subject) ? value : NAN;
}

double number_in(match *m, const node *subject)
{
    int32_t bypassed = m->found.bypassed_count;
    double value = number_behind(m, subject, MAX_NUMBER_DEPTH);
    if (isnan(value))
        m->found.bypassed_count = bypassed;
    return value;
}

// An unknown number is NaN, on which `<=` would set off the traps of a program that has them on.
bool is_near(const match *m, double value, double wanted)
{
    double tolerance = m->root->type.dtype == NN_F64 ? 1e-15 : 4e-7;
    return value == wanted ||
           (isfinite(wanted) && islessequal(fabs(value - wanted), tolerance * fabs(wanted)));
}

// ---- Names --------------------------------------------------------------------------------------

bool name_number(match *m, int32_t name, double value)
{
    if (m->found.numbered >> name & 1)
        return is_near(m, value, m->found.numbers[name]);
    m->found.numbered |= 1U << name;
    m->found.numbers[name] = value;
    return !isnan(value);
}

static bool fits_number(match *m, const pattern *wanted, double value)
{
    return wanted->name ? name_number(m, wanted->name, value) : is_near(m, value, wanted->number);
}

// A name that is met twice stands for the latest node of which both are views.
static bool name_node(match *m, int32_t name, node *subject)
{
    node *known = m->found.nodes[name] ? m->found.nodes[name] : subject;
    while (known && subject && known != subject) {
        node **later = known->serial > subject->serial ? &known : &subject;
        *later = look_through(m, *later, false);
    }
    m->found.nodes[name] = known;
    return known && subject;
}

nn_tensor tensor_named(const match *m, int32_t name)
{
    return m->found.nodes[name] ? handle_of(m->nn, m->found.nodes[name]) : NN_NO_TENSOR;
}

// ---- The search ---------------------------------------------------------------------------------

// A PRODUCT that is being matched.
typedef struct product {
    double factor;
    uint32_t used; // a bit for each of its parts that has been found
    int32_t opened;
} product;

// What remains to be matched: a list on the stack. Within a product the subject is one of its
// factors, or NULL after the last.
typedef struct goal {
    const pattern *wanted;
    node *subject;
    const struct goal *next;
    product *within;
} goal;

static bool solve(match *m, const goal *g);

static bool solve_for(match *m, const goal *g, node *subject)
{
    return subject && solve(m, &(goal){g->wanted, subject, g->next, g->within});
}

static bool solve_inputs(match *m, const goal *g, bool swapped)
{
    goal inputs[MAX_PARTS];
    const goal *first = g->next;
    for (int32_t i = MAX_PARTS - 1; i >= 0; i--) {
        if (!g->wanted->parts[i])
            continue;
        if (i >= g->subject->input_count)
            return false;
        inputs[i] = (goal){g->wanted->parts[i], g->subject->inputs[i ^ swapped], first, NULL};
        first = &inputs[i];
    }
    return solve(m, first);
}

// A node that has been rewritten also matches as its replacement.
static node *replacement_of(match *m, const node *subject)
{
    const node *shortcut = subject->shortcut;
    bool fits = shortcut && bypass(m, subject);
    for (int32_t i = 0; fits && i < shortcut->attribute_count; i++)
        fits = bypass_serial(m, shortcut->attributes[i].integer);
    return fits ? shortcut->inputs[0] : NULL;
}

static bool solve_op(match *m, const goal *g)
{
    const pattern *wanted = g->wanted;
    node *subject = g->subject;
    if (subject->op != wanted->op)
        return solve_for(
            m, g, subject->shortcut ? replacement_of(m, subject) : look_through(m, subject, true));
    if (!bypass(m, subject) || (wanted->accepts && !wanted->accepts(m, subject)) ||
        (wanted->name && !name_node(m, wanted->name, subject)))
        return false;
    bool commutes = wanted->op == &op_add.def || wanted->op == &op_mul.def;
    return solve_inputs(m, g, false) || (commutes && solve_inputs(m, g, true));
}

// Takes a factor apart: into two factors, or into one and a divisor that is a number.
static bool solve_opened(match *m, const goal *g)
{
    node *subject = g->subject;
    const op_def *op = subject->op;
    if (op != &op_mul.def && op != &op_square.def && op != &op_div.def)
        return false;
    if (++g->within->opened > MAX_OPENED_PRODUCTS || !bypass(m, subject))
        return false;
    goal second = {g->wanted, subject->inputs[subject->input_count - 1], g->next, g->within};
    if (op == &op_div.def)
        g->within->factor /= number_in(m, second.subject);
    const goal *next = op == &op_div.def ? g->next : &second;
    return isnormal(g->within->factor) &&
           solve(m, &(goal){g->wanted, subject->inputs[0], next, g->within});
}

static bool solve_factor(match *m, const goal *g)
{
    product *self = g->within;
    const product before = *self;
    const int32_t bypassed = m->found.bypassed_count;
    self->factor *= number_in(m, g->subject);
    if (isnormal(self->factor))
        return solve(m, g->next);
    *self = before;
    m->found.bypassed_count = bypassed;
    goal inner = *g;
    for (node *earlier; (earlier = look_through(m, inner.subject, true));)
        inner.subject = earlier;
    if (solve_opened(m, &inner))
        return true;
    m->found.bypassed_count = bypassed;
    for (int32_t i = 0; i < MAX_PARTS && g->wanted->parts[i]; i++) {
        *self = before;
        self->used |= 1U << i;
        if (self->used != before.used &&
            solve(m, &(goal){g->wanted->parts[i], g->subject, g->next, NULL}))
            return true;
    }
    return false;
}

static bool solve_step(match *m, const goal *g)
{
    const pattern *wanted = g->wanted;
    if (g->within && g->subject)
        return solve_factor(m, g);
    if (g->within) {
        for (int32_t i = 0; i < MAX_PARTS; i++)
            if (wanted->parts[i] && !(g->within->used >> i & 1))
                return false;
        return fits_number(m, wanted, g->within->factor) && solve(m, g->next);
    }
    product factors = {.factor = 1};
    switch (wanted->kind) {
    case IS_ANY:
        return name_node(m, wanted->name, g->subject) && solve(m, g->next);
    case IS_NUMBER:
        return fits_number(m, wanted, number_in(m, g->subject)) && solve(m, g->next);
    case IS_OP:
        return solve_op(m, g);
    case IS_PRODUCT:
        return solve(
            m, &(goal){wanted, g->subject, &(goal){wanted, NULL, g->next, &factors}, &factors});
    default:
        for (int32_t i = 0; i < MAX_PARTS && wanted->parts[i]; i++)
            if (solve(m, &(goal){wanted->parts[i], g->subject, g->next, NULL}))
                return true;
        return false;
    }
}

// Whether all goals can be met, and then the row's condition. If not, nothing has changed.
static bool solve(match *m, const goal *g)
{
    if (!g)
        return !m->row->condition || m->row->condition(m);
    if (g->wanted->op && !(g->subject->nearby & op_bit(g->wanted->op)))
        return false;
    const findings found = m->found;
    const product before = g->within ? *g->within : (product){0};
    if (--m->steps_left > 0 && solve_step(m, g))
        return true;
    m->found = found;
    if (g->within)
        *g->within = before;
    return false;
}

// ---- Shortcuts ----------------------------------------------------------------------------------

static void shortcut_gradient(const op_args *g, nn_tensor *gradients)
{
    gradients[0] = unary_node(g->op, *g->result, g->upstream[0], g->attribute, g->attribute_count);
}

const op_def op_shortcut = {.name = "identity", .form = FORM_ALIAS, .gradient = shortcut_gradient};

static void add_shortcut(match *m)
{
    nn_context *nn = m->nn;
    node *root = m->root;
    call c = call_begin(nn, root->origin);
    uint64_t roots = nn->rewrites.roots;
    nn->rewrites.roots = 0;
    int32_t outer = inherit_begin(nn, m->found.has_rough && !m->found.has_exact);
    nn_tensor y = reshaped(nn_cast(m->row->replacement(m), root->type.dtype), root->type.shape);
    y = unary_node(&op_shortcut, root->type, y, m->bypassed, m->found.bypassed_count);
    inherit_end(nn, outer);
    nn->rewrites.roots = roots;
    node *shortcut = node_of(nn, y);
    if (shortcut) {
        root->shortcut = node_retain(shortcut);
        root->nearby |= shortcut->nearby;
        root->serial = ++nn->node_serial; // nothing uses it yet
    }
    call_end(c);
}

static bool try_row(nn_context *nn, const rewrite *row, node *root)
{
    if ((nn->exact_depth > 0 && !row->in_gradients) || nn->planning ||
        !nn_dtype_is_float(root->type.dtype) || node_is_empty(root))
        return false;
    nn_number bypassed[MAX_BYPASSED];
    match m = {.nn = nn, .row = row, .root = root, .bypassed = bypassed, .steps_left = MAX_STEPS};
    if (!solve(&m, &(goal){row->pattern, root, NULL, NULL}))
        return false;
    add_shortcut(&m);
    return true;
}

static void apply_rewrites(nn_context *nn, node *root, uint64_t nearby)
{
    for (int32_t i = 0; i < rewrite_count; i++)
        if (!(nn->rewrites.rows[i].needs & ~nearby) &&
            nn->rewrites.rows[i].roots & op_bit(root->op) && try_row(nn, &rewrites[i], root))
            return;
}

// ---- Ruling rows out quickly --------------------------------------------------------------------

// The ops in which a match can end.
static uint64_t roots_of(const pattern *self)
{
    uint64_t roots = self->op ? op_bit(self->op) : 0;
    if (self->kind == IS_PRODUCT)
        roots = op_bit(&op_mul.def) | op_bit(&op_div.def);
    for (int32_t i = 0; self->kind == IS_EITHER && i < MAX_PARTS && self->parts[i]; i++)
        roots |= roots_of(self->parts[i]);
    return roots;
}

// The ops that every match has nearby.
static uint64_t needs_of(const pattern *self, bool is_root)
{
    bool is_choice = self->kind == IS_EITHER;
    uint64_t needs = is_choice ? UINT64_MAX : self->op ? op_bit(self->op) : 0;
    if (self->op && op_hides_inputs(self->op) && !is_root)
        return needs;
    for (int32_t i = 0; i < MAX_PARTS && self->parts[i]; i++) {
        uint64_t of_part = needs_of(self->parts[i], is_root && is_choice);
        needs = is_choice ? needs & of_part : needs | of_part;
    }
    return needs;
}

void rewrites_enable(nn_context *nn)
{
    nn->rewrites.apply = apply_rewrites;
    for (int32_t i = 0; i < rewrite_count; i++) {
        nn->rewrites.rows[i].needs = needs_of(rewrites[i].pattern, true);
        nn->rewrites.rows[i].roots = roots_of(rewrites[i].pattern);
        nn->rewrites.roots |= nn->rewrites.rows[i].roots;
    }
}
