// Takes apart what is added to attention's scores: into terms, each without the axes along which it
// only repeats, and into diagonals, which need no tensor at all.
#include "rewrite/attention.h"

#include <stdlib.h>

// These bound the time and the stack that one mask can take.
enum { MOST_DEPTH = 24, MOST_STEPS = 2000 };

static bool can_open(match *m, const node *subject, int32_t depth)
{
    return depth < MOST_DEPTH && --m->steps_left > 0 && !subject->variable && !subject->shortcut;
}

static bool is_instruction(const node *subject, nn_opcode opcode)
{
    return subject->op->form == FORM_MAP && subject->op->instruction == opcode;
}

// A view that leaves each element in its row and column.
static bool keeps_matrices(const node *subject)
{
    return subject->op == &op_broadcast ||
           (subject->op->form == FORM_RESHAPE &&
            have_same_matrices(&subject->type.shape, input_shape(subject, 0)));
}

// ---- Without repeats ----------------------------------------------------------------------------

// x broadcasts to `from`. Gives what broadcasts to that reshaped to `to`. Both shapes fall into
// runs of axes with equal products, and x grows only in a run in which it is not one element.
static nn_tensor regrouped(nn_tensor x, const nn_shape *from, const nn_shape *to)
{
    if (!is_given(x) || nn_failed(x.context))
        return x;
    nn_shape small = type_of(x).shape;
    nn_shape grown = *from;
    nn_shape result = *to;
    for (int32_t a = 0, b = 0, a_end = 0, b_end = 0; a < from->rank; a = a_end, b = b_end) {
        a_end = a + 1;
        while (sizes_product(from, a, a_end) != sizes_product(to, b, b_end))
            *(sizes_product(from, a, a_end) < sizes_product(to, b, b_end) ? &a_end : &b_end) += 1;
        if (sizes_product(&small, a, a_end) > 1)
            continue;
        for (int32_t axis = a; axis < a_end; axis++)
            grown.sizes[axis] = 1;
        for (int32_t axis = b; axis < b_end; axis++)
            result.sizes[axis] = 1;
    }
    return reshaped(expanded(x, grown), result);
}

// x stands for the input of a broadcast or a reshape. Gives what stands for that view.
static nn_tensor through_view(nn_tensor x, const node *view)
{
    return view->op == &op_broadcast ? x : regrouped(x, input_shape(view, 0), &view->type.shape);
}

// A tensor that broadcasts to the node's value, and has its rank.
static nn_tensor thinned(match *m, node *subject, int32_t depth)
{
    op_form form = subject->op->form;
    bool is_view = form == FORM_BROADCAST || form == FORM_RESHAPE;
    if ((!is_view && form != FORM_MAP) || shape_count(&subject->type.shape) == 1 ||
        !can_open(m, subject, depth))
        return handle_of(m->nn, subject);
    nn_tensor inputs[NN_MAX_ARGUMENTS] = {0};
    nn_shape shape = NN_SCALAR_SHAPE;
    for (int32_t i = 0; i < subject->input_count; i++) {
        inputs[i] = thinned(m, subject->inputs[i], depth + 1);
        inputs[i] = is_view ? through_view(inputs[i], subject) : inputs[i];
        nn_shape own = type_of(inputs[i]).shape;
        shape_broadcast(&shape, &own);
    }
    if (shape_equal(&shape, &subject->type.shape) || !bypass(m, subject))
        return handle_of(m->nn, subject);
    if (is_view)
        return inputs[0];
    for (int32_t i = 0; i < subject->input_count; i++)
        inputs[i] = expanded(inputs[i], shape);
    return apply_instruction(subject->op, subject->type.dtype, inputs, subject->input_count);
}

// ---- Diagonals ----------------------------------------------------------------------------------

// Element (i, j) of each matrix is row * i + column * j + constant.
typedef struct plane {
    int64_t row;
    int64_t column;
    int64_t constant;
} plane;

// Nothing that stays so small overflows an i32, or is rounded on its way to one.
static bool is_small(plane p)
{
    enum { LARGEST = 1 << 24 };
    return llabs(p.row) <= 1 && llabs(p.column) <= 1 && llabs(p.constant) < LARGEST;
}

// A vector that counts in steps of `step`, if that is what the shape is.
static bool lay_along(const nn_shape *shape, int64_t step, plane *p)
{
    p->row = size_from_end(shape, 2) > 1 ? step : 0;
    p->column = size_from_end(shape, 1) > 1 ? step : 0;
    return step == 0 || shape_count(shape) == size_from_end(shape, 1) ||
           shape_count(shape) == size_from_end(shape, 2);
}

static bool read_number(const node *subject, plane *p)
{
    nn_number number = subject->attributes[0];
    double value = nn_dtype_is_float(subject->type.dtype) ? number.real : (double)number.integer;
    if (!isfinite(value) || fabs(value) > INT32_MAX || value != floor(value))
        return false;
    *p = (plane){.constant = (int64_t)value};
    return is_small(*p);
}

static bool read_plane(match *m, const node *subject, int32_t depth, plane *p)
{
    const nn_shape *shape = &subject->type.shape;
    nn_dtype dtype = subject->type.dtype;
    op_form form = subject->op->form;
    *p = (plane){0};
    if (subject->op == &op_scalar || subject->op == &op_literal)
        return !subject->variable && read_number(subject, p);
    if ((dtype != NN_I32 && dtype != NN_I64 && dtype != NN_BOOL) || !can_open(m, subject, depth))
        return false;
    if (form == FORM_IOTA)
        return lay_along(shape, 1, p);
    if ((form != FORM_MAP && form != FORM_RESHAPE && form != FORM_BROADCAST) ||
        !read_plane(m, subject->inputs[0], depth + 1, p))
        return false;
    bool is_constant = p->row == 0 && p->column == 0;
    if (subject->op == &op_cast)
        return dtype != NN_BOOL || (is_constant && p->constant == (p->constant != 0));
    if (form != FORM_MAP)
        return keeps_matrices(subject) || is_constant ||
               (lay_along(input_shape(subject, 0), 1, &(plane){0}) &&
                lay_along(shape, p->row + p->column, p));
    plane other;
    if (subject->input_count != 2 || !read_plane(m, subject->inputs[1], depth + 1, &other))
        return false;
    if (subject->op == &op_mul.def && other.row == 0 && other.column == 0) {
        *p = (plane){p->row * other.constant, p->column * other.constant,
                     p->constant * other.constant};
        return is_small(*p);
    }
    int64_t sign = subject->op == &op_sub.def ? -1 : 1;
    *p = (plane){p->row + sign * other.row, p->column + sign * other.column,
                 p->constant + sign * other.constant};
    return (subject->op == &op_add.def || subject->op == &op_sub.def) && is_small(*p);
}

static bool is_always(match *m, const node *subject, bool truth)
{
    plane p;
    return read_plane(m, subject, 0, &p) && p.constant == truth;
}

// Narrows the band to where a comparison is `truth`, if that only depends on the diagonal.
static bool read_comparison(match *m, const node *subject, bool truth, band *within)
{
    bool is_less = is_instruction(subject, NN_INSTR_LESS);
    plane low;
    plane high;
    if ((!is_less && !is_instruction(subject, NN_INSTR_LESS_EQUAL)) ||
        !read_plane(m, subject->inputs[!truth], 0, &low) ||
        !read_plane(m, subject->inputs[truth], 0, &high))
        return false;
    int64_t slope = low.column - high.column;
    int64_t room = high.constant - low.constant - (is_less == truth); // slope (j - i) <= room
    if (llabs(slope) != 1 || low.row - high.row != -slope)
        return false;
    *within = overlap(*within, slope > 0 ? (band){INT32_MIN, room} : (band){-room, INT32_MAX});
    return true;
}

static nn_tensor where_it_is(match *m, node *subject, bool truth, int32_t depth, band *within);

// Narrows the band to where the node is false, if it is true on just one side of a diagonal.
static bool read_complement(match *m, node *subject, int32_t depth, band *within)
{
    band inside = EVERYWHERE;
    const nn_shape *shape = &subject->type.shape;
    if (size_from_end(shape, 1) == 1 || size_from_end(shape, 2) == 1 ||
        is_given(where_it_is(m, subject, true, depth, &inside)))
        return false;
    if (inside.first <= 1 - size_from_end(shape, 2))
        *within = overlap(*within, (band){inside.last + 1, INT32_MAX});
    else if (inside.last >= size_from_end(shape, 1) - 1)
        *within = overlap(*within, (band){INT32_MIN, inside.first - 1});
    else
        return false;
    return true;
}

// The node is `truth` where both the band and the result are. NN_NO_TENSOR is true everywhere.
static nn_tensor where_it_is(match *m, node *subject, bool truth, int32_t depth, band *within)
{
    node *const *inputs = subject->inputs;
    if (can_open(m, subject, depth)) {
        if (is_always(m, subject, truth) || read_comparison(m, subject, truth, within))
            return NN_NO_TENSOR;
        if (keeps_matrices(subject))
            return through_view(where_it_is(m, inputs[0], truth, depth + 1, within), subject);
        if (is_instruction(subject, NN_INSTR_XOR) && is_always(m, inputs[1], true))
            return where_it_is(m, inputs[0], !truth, depth + 1, within);
        if (is_instruction(subject, truth ? NN_INSTR_AND : NN_INSTR_OR) ||
            (subject->op == &op_where && truth && is_always(m, inputs[2], false))) {
            nn_tensor a = where_it_is(m, inputs[0], truth, depth + 1, within);
            nn_tensor b = where_it_is(m, inputs[1], truth, depth + 1, within);
            return !is_given(a) ? b : !is_given(b) ? a : nn_and(a, b);
        }
        if (!truth && read_complement(m, subject, depth + 1, within))
            return NN_NO_TENSOR;
    }
    nn_tensor thin = thinned(m, subject, depth);
    return truth ? thin : nn_not(thin);
}

// ---- Terms --------------------------------------------------------------------------------------

// Whether it is a variable, or is looked up in one.
static bool is_learned(const node *subject)
{
    for (int32_t depth = 0; depth < MOST_DEPTH && !subject->variable; depth++) {
        op_form form = subject->op->form;
        if (form != FORM_RESHAPE && form != FORM_PERMUTE && form != FORM_BROADCAST &&
            form != FORM_SLICE && form != FORM_ALIAS && subject->op != &op_cast &&
            subject->op != &op_gather)
            break;
        subject = subject->inputs[0];
    }
    return subject->variable;
}

static void append_hiding(match *m, node *condition, bool shows, double fill, score_terms *terms)
{
    score_term term = {.is_finite = isfinite(fill), .fill = fill, .band = EVERYWHERE};
    term.shown = where_it_is(m, condition, shows, 0, &term.band);
    nn_tensor zero =
        constant_full(m->nn, (tensor_type){.dtype = dtype_register(m->root->type.dtype)}, 0);
    nn_tensor thin = thinned(m, condition, 0);
    term.values = replaced(zero, shows ? nn_not(thin) : thin, fill);
    if (is_given(term.shown) || !is_everywhere(term.band, &terms->scores))
        terms->items[terms->count++] = term;
}

static void carry_terms(score_terms *terms, int32_t first, const nn_shape *from, const nn_shape *to)
{
    for (score_term *term = terms->items + first; term < terms->items + terms->count; term++) {
        term->values = regrouped(term->values, from, to);
        term->shown = regrouped(term->shown, from, to);
    }
}

// A number is read before its cast, which may make it infinite.
static double fill_in(match *m, const node *choice, int32_t input)
{
    double fill = number_in(m, choice->inputs[input]);
    return isless(fill, -dtype_largest(choice->type.dtype)) ? -INFINITY : fill;
}

// Of a `where` between two numbers, one of which is 0.
static bool append_choice(match *m, node *subject, score_terms *terms)
{
    double yes = fill_in(m, subject, 1);
    double no = fill_in(m, subject, 2);
    double fill = yes == 0 ? no : no == 0 ? yes : NAN;
    if (!islessequal(fill, -LEAST_HIDING) || !bypass(m, subject))
        return false;
    append_hiding(m, subject->inputs[0], yes == 0, fill, terms);
    return true;
}

static void append_sum(match *m, node *subject, int32_t spare, int32_t depth, score_terms *terms);

// Of a `where` between a bias and a number that swallows it, as a sum of the two would.
static bool append_masked_bias(match *m, node *subject, int32_t spare, int32_t depth,
                               score_terms *terms)
{
    double fill = fill_in(m, subject, 2);
    if (!islessequal(fill, -SWALLOWING) || !is_learned(subject->inputs[1]) ||
        terms->count + spare + 2 > MOST_SCORE_TERMS || !bypass(m, subject))
        return false;
    append_hiding(m, subject->inputs[0], true, fill, terms);
    append_sum(m, subject->inputs[1], spare, depth + 1, terms);
    return true;
}

static void append_sum(match *m, node *subject, int32_t spare, int32_t depth, score_terms *terms)
{
    if (number_in(m, subject) == 0)
        return;
    int32_t first = terms->count;
    bool opens = can_open(m, subject, depth);
    bool widens =
        opens && subject->op == &op_cast && nn_dtype_is_float(subject->inputs[0]->type.dtype) &&
        dtype_largest(subject->type.dtype) >= dtype_largest(subject->inputs[0]->type.dtype);
    if (opens && (keeps_matrices(subject) || widens) && bypass(m, subject)) {
        append_sum(m, subject->inputs[0], spare, depth + 1, terms);
        if (subject->op->form == FORM_RESHAPE)
            carry_terms(terms, first, input_shape(subject, 0), &subject->type.shape);
    } else if (opens && subject->op == &op_add.def && first + spare + 2 <= MOST_SCORE_TERMS &&
               bypass(m, subject)) {
        append_sum(m, subject->inputs[0], spare + 1, depth + 1, terms);
        append_sum(m, subject->inputs[1], spare, depth + 1, terms);
    } else if (!opens || subject->op != &op_where ||
               !(append_choice(m, subject, terms) ||
                 append_masked_bias(m, subject, spare, depth, terms))) {
        terms->items[terms->count++] =
            (score_term){.values = thinned(m, subject, depth), .is_learned = is_learned(subject)};
    }
}

void add_score_terms(match *m, node *sum, int32_t spare, score_terms *terms)
{
    int32_t first = terms->count;
    bool has_matrices = have_same_matrices(&sum->type.shape, &terms->scores);
    m->steps_left = MOST_STEPS;
    append_sum(m, sum, spare, has_matrices ? 0 : MOST_DEPTH, terms);
    carry_terms(terms, first, &sum->type.shape, &terms->scores);
}

void add_hiding_term(match *m, node *condition, bool shows, double fill, score_terms *terms)
{
    int32_t first = terms->count;
    m->steps_left = MOST_STEPS;
    append_hiding(m, condition, shows, fill, terms);
    carry_terms(terms, first, &condition->type.shape, &terms->scores);
}
