// Einstein's notation, as a chain of batched matrix products.
#include "ops/pointwise.h"

#include <inttypes.h>
#include <string.h>

// A label is a letter's place in this alphabet or, after those, an axis under the ellipsis.
static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
enum { LETTERS = sizeof alphabet - 1, LABELS = LETTERS + NN_MAX_RANK };

typedef uint64_t label_set;

typedef struct term {
    nn_tensor value;
    nn_axes labels; // of its axes
} term;

typedef struct equation {
    nn_context *nn;
    const char *text;
    int64_t sizes[LABELS];
    int32_t uses[LABELS];
    int32_t last_operand[LABELS];
    nn_axes output;
} equation;

static label_set only(int32_t label)
{
    return UINT64_C(1) << label;
}

static label_set set_of(const nn_axes *labels)
{
    label_set set = 0;
    for (int32_t i = 0; i < labels->count; i++)
        set |= only(labels->axes[i]);
    return set;
}

// ---- Reading ------------------------------------------------------------------------------------

static size_t term_length(const char *text)
{
    return strcspn(text, ",-");
}

static int32_t letter_count(const char *text)
{
    int32_t count = 0;
    for (size_t i = 0; i < term_length(text); i++)
        count += strchr(alphabet, text[i]) != NULL;
    return count;
}

// Reads the labels of the term at `text`, in which an ellipsis stands for `hidden` axes.
static bool read_labels(const equation *self, const char *text, int32_t hidden, nn_axes *labels)
{
    *labels = (nn_axes){0};
    bool has_ellipsis = false;
    for (const char *end = text + term_length(text); text < end; text++) {
        const char *letter = strchr(alphabet, *text);
        bool is_ellipsis = !has_ellipsis && strncmp(text, "...", 3) == 0;
        if (!letter && !is_ellipsis && *text != ' ')
            return REFUSE(self->nn, NN_ERROR_ARGUMENT, "\"%s\" cannot have '%c' at place %td",
                          self->text, *text, text - self->text);
        int32_t added = is_ellipsis ? hidden : letter != NULL;
        if (labels->count + added > NN_MAX_RANK)
            return REFUSE(self->nn, NN_ERROR_SHAPE, "a term of \"%s\" has more than %d axes",
                          self->text, NN_MAX_RANK);
        for (int32_t i = 0; i < added; i++)
            labels->axes[labels->count++] =
                letter ? (int32_t)(letter - alphabet) : LABELS - hidden + i;
        has_ellipsis = has_ellipsis || is_ellipsis;
        text += is_ellipsis ? 2 : 0;
    }
    return true;
}

static bool read_term(const equation *self, const char *text, nn_tensor operand, term *result)
{
    tensor_type type;
    result->value = operand;
    if (!read_type(self->nn, operand, &type) ||
        !read_labels(self, text, type.shape.rank - letter_count(text), &result->labels))
        return false;
    return result->labels.count == type.shape.rank ||
           REFUSE(self->nn, NN_ERROR_SHAPE, "\"%.*s\" in \"%s\" does not name the axes of %s",
                  (int)term_length(text), text, self->text, shape_text(type.shape).text);
}

static bool record_sizes(equation *self, const term *operand, int32_t number)
{
    nn_shape shape = type_of(operand->value).shape;
    for (int32_t axis = 0; axis < shape.rank; axis++) {
        int32_t label = operand->labels.axes[axis];
        int64_t size = shape.sizes[axis];
        int64_t *known = &self->sizes[label];
        if (self->uses[label] > 0 && size != *known && size != 1 && *known != 1)
            return REFUSE(self->nn, NN_ERROR_SHAPE,
                          "in \"%s\", axis %d of operand %d, %s, must have size %" PRId64,
                          self->text, axis, number, shape_text(shape).text, *known);
        if (self->uses[label]++ == 0 || size != 1)
            *known = size;
        self->last_operand[label] = number;
    }
    return true;
}

// With no arrow: the axes under the ellipsis, then the letters that are used once, in order.
static bool infer_output(equation *self)
{
    for (int32_t i = 0; i < LABELS; i++) {
        int32_t label = (i + LETTERS) % LABELS;
        if (self->uses[label] == 0 || (self->uses[label] > 1 && label < LETTERS))
            continue;
        if (self->output.count == NN_MAX_RANK)
            return REFUSE(self->nn, NN_ERROR_SHAPE, "the result of \"%s\" has more than %d axes",
                          self->text, NN_MAX_RANK);
        self->output.axes[self->output.count++] = label;
    }
    return true;
}

static bool read_output(equation *self, const char *text)
{
    if (*text == '\0')
        return infer_output(self);
    if (text[1] != '>' || text[2 + term_length(text + 2)] != '\0')
        return REFUSE(self->nn, NN_ERROR_ARGUMENT, "\"%s\" must end in \"->\" and one term",
                      self->text);
    int32_t hidden = 0;
    for (int32_t label = LETTERS; label < LABELS; label++)
        hidden += self->uses[label] > 0;
    if (!read_labels(self, text + 2, hidden, &self->output))
        return false;
    label_set seen = 0;
    for (int32_t i = 0; i < self->output.count; i++) {
        int32_t label = self->output.axes[i];
        if (self->uses[label] == 0 || (seen & only(label)))
            return REFUSE(self->nn, NN_ERROR_ARGUMENT, "the result of \"%s\" has '%c' %s",
                          self->text, alphabet[label % LETTERS],
                          self->uses[label] ? "twice" : "although no operand does");
        seen |= only(label);
    }
    return true;
}

static bool read_equation(equation *self, const nn_tensor *operands, int32_t count)
{
    const char *text = self->text;
    int32_t terms = 1;
    for (size_t i = 0; i < strcspn(text, "-"); i++)
        terms += text[i] == ',';
    if (terms != count)
        return REFUSE(self->nn, NN_ERROR_ARGUMENT, "\"%s\" has %d operands, but got %d", text,
                      terms, count);
    for (int32_t i = 0; i < count; i++) {
        term operand;
        if (!read_term(self, text, operands[i], &operand) || !record_sizes(self, &operand, i))
            return false;
        text += term_length(text) + (i < count - 1);
    }
    return read_output(self, text);
}

// ---- Computing ----------------------------------------------------------------------------------

static int32_t axis_of(const term *self, int32_t label)
{
    for (int32_t axis = 0; axis < self->labels.count; axis++)
        if (self->labels.axes[axis] == label)
            return axis;
    return NN_NONE;
}

static void drop_label(term *self, int32_t axis)
{
    self->labels.count--;
    for (; axis < self->labels.count; axis++)
        self->labels.axes[axis] = self->labels.axes[axis + 1];
}

// Leaves each label once, and no axis of size 1: those broadcast by being absent.
static void simplify(term *self)
{
    for (int32_t axis = self->labels.count - 1; axis >= 0; axis--) {
        if (nn_size(self->value, axis) == 1) {
            self->value = nn_squeeze(self->value, NN_AXES(axis));
            drop_label(self, axis);
        }
    }
    for (int32_t axis = self->labels.count - 1; axis > 0; axis--) {
        int32_t first = axis_of(self, self->labels.axes[axis]);
        if (first == axis)
            continue;
        int64_t size = nn_size(self->value, axis);
        nn_tensor squares = nn_flatten(moved_axis(self->value, axis, first + 1), first, first + 1);
        self->value = strided(squares, first, 0, size, size + 1);
        drop_label(self, axis);
    }
}

static void sum_all_but(term *self, label_set kept)
{
    nn_shape shape = type_of(self->value).shape;
    uint32_t mask = 0;
    for (int32_t axis = self->labels.count - 1; axis >= 0; axis--) {
        if (!(kept & only(self->labels.axes[axis]))) {
            mask |= 1U << axis;
            drop_label(self, axis);
        }
    }
    self->value =
        reshaped(reduced(self->value, NN_REDUCE_SUM, mask), shape_without_axes(&shape, mask));
}

// Appends those of `labels` that are in the set. False if there is no room.
static bool append_labels(nn_axes *list, const nn_axes *labels, label_set set)
{
    for (int32_t i = 0; i < labels->count; i++) {
        if (!(set & only(labels->axes[i])))
            continue;
        if (list->count == NN_MAX_RANK)
            return false;
        list->axes[list->count++] = labels->axes[i];
    }
    return true;
}

static nn_shape shape_of_labels(const equation *self, const nn_axes *labels)
{
    nn_shape shape = {.rank = labels->count};
    for (int32_t i = 0; i < labels->count; i++)
        shape.sizes[i] = self->sizes[labels->axes[i]];
    return shape;
}

// A term with its axes in the order of these lists, and those of each list merged into one.
static nn_tensor arranged(const equation *self, const term *operand, const nn_axes *lists,
                          int32_t count)
{
    nn_axes order = {0};
    nn_shape merged = {.rank = count};
    for (int32_t i = 0; i < count; i++) {
        nn_shape shape = shape_of_labels(self, &lists[i]);
        merged.sizes[i] = shape_count(&shape);
        for (int32_t k = 0; k < lists[i].count; k++)
            if (axis_of(operand, lists[i].axes[k]) != NN_NONE)
                order.axes[order.count++] = axis_of(operand, lists[i].axes[k]);
    }
    return reshaped(nn_permute(operand->value, order), merged);
}

static term contracted(const equation *self, term left, term right, label_set kept)
{
    sum_all_but(&left, kept | set_of(&right.labels));
    sum_all_but(&right, kept | set_of(&left.labels));
    label_set shared = set_of(&left.labels) & set_of(&right.labels);
    nn_axes batch = {0};
    nn_axes rows = {0};
    nn_axes inner = {0};
    nn_axes columns = {0};
    append_labels(&batch, &left.labels, shared & kept);
    append_labels(&rows, &left.labels, ~shared);
    append_labels(&inner, &left.labels, shared & ~kept);
    append_labels(&columns, &right.labels, ~shared);
    term product = {.labels = batch};
    if (!append_labels(&product.labels, &rows, ~shared) ||
        !append_labels(&product.labels, &columns, ~shared))
        fail(self->nn, NN_ERROR_SHAPE, "a product in \"%s\" has more than %d axes", self->text,
             NN_MAX_RANK);
    nn_tensor a = arranged(self, &left, (nn_axes[]){batch, rows, inner}, 3);
    nn_tensor b = arranged(self, &right, (nn_axes[]){batch, inner, columns}, 3);
    product.value = reshaped(nn_matmul(a, b), shape_of_labels(self, &product.labels));
    return product;
}

nn_tensor nn_einsum(const char *equation, const nn_tensor *operands, int32_t count)
{
    call c = call_begin(context_among(operands, count), "einsum");
    if (!c.nn || !equation)
        return call_fail(c, NN_ERROR_ARGUMENT, "the equation is NULL");
    struct equation self = {.nn = c.nn, .text = equation};
    if (!read_equation(&self, operands, count))
        return call_abandon(c);
    if (type_of(operands[0]).dtype == NN_BOOL)
        return call_fail(c, NN_ERROR_DTYPE, "needs numbers, but got bool (see nn_cast)");
    term result = {0};
    for (int32_t i = 0; i < count; i++, equation += term_length(equation) + (i < count)) {
        term operand;
        if (!read_term(&self, equation, operands[i], &operand))
            return call_abandon(c);
        simplify(&operand);
        label_set kept = set_of(&self.output);
        for (int32_t label = 0; label < LABELS; label++)
            kept |= self.last_operand[label] > i ? only(label) : 0;
        result = i == 0 ? operand : contracted(&self, result, operand, kept);
    }
    sum_all_but(&result, set_of(&self.output));
    nn_axes order = {0};
    for (int32_t i = 0; i < self.output.count; i++)
        if (axis_of(&result, self.output.axes[i]) != NN_NONE)
            order.axes[order.count++] = axis_of(&result, self.output.axes[i]);
    return call_return(
        c, reshaped(nn_permute(result.value, order), shape_of_labels(&self, &self.output)));
}
