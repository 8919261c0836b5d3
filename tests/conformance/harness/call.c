// Reading the text of a call: drawing its operands, and looking up its options.
#include "harness/call.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TINY_ELEMENTS = 160, MAX_SMALL_ELEMENTS = 12000 };

static const char *first_word(const char *text)
{
    return text + strspn(text, "* ");
}

static const char *next_word(const char *word)
{
    word += strcspn(word, " ");
    return word + strspn(word, " ");
}

// Whether the text starts with this name, and not with a longer one.
static bool starts_with(const char *text, const char *name)
{
    size_t length = strlen(name);
    return !strncmp(text, name, length) && strchr(" :=", text[length]);
}

static bool parse_dtype(const char *text, nn_dtype *dtype)
{
    for (int i = 0; i < NN_DTYPE_COUNT; i++)
        if (starts_with(text, nn_dtype_name((nn_dtype)i))) {
            *dtype = (nn_dtype)i;
            return true;
        }
    return false;
}

// Whole numbers with an "x" or a comma between them. Base 10, or "0x3" would be hexadecimal.
static nn_shape parse_sizes(const char *text)
{
    nn_shape shape = {0};
    while (text && (isdigit((unsigned char)*text) || *text == '-') && shape.rank < NN_MAX_RANK) {
        char *end = NULL;
        shape.sizes[shape.rank++] = strtoll(text, &end, 10);
        text = *end == 'x' || *end == ',' ? end + 1 : NULL;
    }
    return shape;
}

// ---- Operands -----------------------------------------------------------------------------------

static void fill_wide(array x)
{
    for (int64_t i = 0; i < x.count; i++) {
        double least = x.dtype == NN_F16 ? -4 : -6;
        double value = pow(10, random_between(least, 3)) * (random_below(2) ? 1 : -1);
        x.values[i] = round_to(x.dtype, value);
    }
}

static void fill_ties(array x)
{
    for (int64_t i = 0; i < x.count; i++)
        x.values[i] = round_to(x.dtype, (double)random_below(4) - 2);
}

static void fill_distinct(array x)
{
    double spacing = nn_dtype_is_float(x.dtype) ? 4 / (double)x.count : 1;
    for (int64_t i = 0; i < x.count; i++) {
        int64_t other = random_below(i + 1);
        x.values[i] = x.values[other];
        x.values[other] = round_to(x.dtype, ((double)i + 0.3) * spacing - (spacing == 1 ? 0 : 2));
    }
}

static void fill_edges(array x)
{
    static const double reals[] = {0,    -0.0,  1,     -1,   0.5,      -0.5,      1.5,   -2.5,
                                   2,    -2,    3,     -3,   0.999,    1.001,     10,    -14,
                                   21,   89,    -89,   1000, -1000,    1e-4,      -1e-4, 1e-20,
                                   1e20, -1e20, 1e-30, 3e38, INFINITY, -INFINITY, NAN};
    static const double wholes[] = {0, 1, -1, 2, -2, 3, 7, -7, 100, -128, 255, 46341, -65536};
    for (int64_t i = 0; i < x.count; i++)
        x.values[i] = round_to(x.dtype, nn_dtype_is_float(x.dtype) ? reals[i % COUNT(reals)]
                                                                   : wholes[i % COUNT(wholes)]);
}

static const struct {
    const char *name;
    void (*fill)(array x);
} fillers[] = {
    {"wide", fill_wide}, {"ties", fill_ties}, {"distinct", fill_distinct}, {"edges", fill_edges}};

static bool is_operand(const char *word)
{
    return isdigit((unsigned char)*word) || starts_with(word, "scalar") ||
           starts_with(word, "none");
}

bool has_operands(const char *text)
{
    return is_operand(first_word(text));
}

static array parse_operand(const char *word, nn_dtype dtype, double low, double high)
{
    if (starts_with(word, "none"))
        return (array){0};
    nn_shape shape = parse_sizes(word);
    void (*fill)(array x) = NULL;
    for (word += strcspn(word, " :="); *word == ':'; word += strcspn(word, " :=")) {
        word++;
        for (int i = 0; i < COUNT(fillers); i++)
            if (starts_with(word, fillers[i].name))
                fill = fillers[i].fill;
        if (starts_with(word, "index"))
            dtype = index_dtype();
        if (!parse_dtype(word, &dtype) && !isalpha((unsigned char)*word)) {
            char *tilde = NULL;
            low = strtod(word, &tilde);
            high = strtod(tilde + 1, NULL);
        }
    }
    if (*word == '=')
        return parse_array(dtype, shape, word + 1);
    if (low == high || (!nn_dtype_is_float(dtype) && low != floor(low))) {
        high = nn_dtype_is_float(dtype) || dtype == NN_BOOL ? 2 : 10;
        low = nn_dtype_lowest(dtype) == 0 ? 0 : -high;
    }
    array x = random_array(dtype, shape, low, high);
    if (fill)
        fill(x);
    return x;
}

call parse_call(const char *text, nn_dtype dtype, double low, double high)
{
    call result = {.text = text, .dtype = dtype, .nn = context(USUAL)};
    for (const char *word = first_word(text); *word; word = next_word(word))
        if (is_operand(word) && result.count < MAX_OPERANDS)
            result.operands[result.count++] = parse_operand(word, dtype, low, high);
    return result;
}

case_size call_size(const char *text)
{
    int64_t largest = 0;
    for (const char *word = first_word(text); *word; word = next_word(word))
        if (is_operand(word) && shape_count(parse_sizes(word)) > largest)
            largest = shape_count(parse_sizes(word));
    if (largest > MAX_SMALL_ELEMENTS || has_option(text, "large"))
        return CASE_LARGE;
    return largest > MAX_TINY_ELEMENTS ? CASE_SMALL : CASE_TINY;
}

// ---- Options ------------------------------------------------------------------------------------

// Where the option's value starts, or NULL.
static const char *find_option(const char *text, const char *name)
{
    for (const char *word = first_word(text); *word; word = next_word(word))
        if (starts_with(word, name))
            return word[strlen(name)] == '=' ? word + strlen(name) + 1 : "1";
    return NULL;
}

bool has_option(const char *text, const char *name)
{
    return find_option(text, name) != NULL;
}

bool op_is(const call *call, const char *word)
{
    return strstr(call->op, word) != NULL;
}

double option(const call *call, const char *name, double fallback)
{
    const char *value = find_option(call->text, name);
    return value ? strtod(value, NULL) : fallback;
}

int64_t whole_option(const call *call, const char *name, int64_t fallback)
{
    const char *value = find_option(call->text, name);
    return value ? strtoll(value, NULL, 10) : fallback;
}

int axis_option(const call *call, const char *name, int rank)
{
    int axis = (int)whole_option(call, name, -1);
    return axis < 0 && rank > 0 ? axis + rank : axis < 0 ? 0 : axis;
}

nn_shape shape_option(const call *call, const char *name)
{
    return parse_sizes(find_option(call->text, name));
}

nn_axes axes_option(const call *call, const char *name)
{
    if (!has_option(call->text, name))
        return NN_ALL_AXES;
    nn_shape list = shape_option(call, name);
    nn_axes axes = {.count = list.rank};
    for (int i = 0; i < list.rank; i++)
        axes.axes[i] = (int32_t)list.sizes[i];
    return axes;
}

nn_dtype dtype_option(const call *call, const char *name)
{
    const char *value = find_option(call->text, name);
    nn_dtype dtype = call->dtype;
    if (value)
        parse_dtype(value, &dtype);
    require_dtype(dtype);
    return dtype;
}

const char *text_option(const call *call, const char *name)
{
    const char *value = find_option(call->text, name);
    if (!value)
        return NULL;
    size_t length = strcspn(value, " ");
    return memcpy(scratch(length + 1), value, length);
}

void pair_option(const call *call, const char *name, int64_t pair[2])
{
    nn_shape list = shape_option(call, name);
    for (int i = 0; i < 2 && list.rank > 0; i++)
        pair[i] = list.sizes[i % list.rank];
}

void mark_axes(nn_axes axes, int rank, bool marked[NN_MAX_RANK])
{
    for (int axis = 0; axis < NN_MAX_RANK; axis++)
        marked[axis] = axes.count < 0;
    for (int i = 0; i < axes.count; i++)
        marked[axes.axes[i] < 0 && rank > 0 ? axes.axes[i] + rank : abs(axes.axes[i])] = true;
}
