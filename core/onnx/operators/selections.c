// Operators whose results have as many elements as their inputs' values say. They read those.
#include "onnx/operators/operators.h"

#include <stdlib.h>

// ---- By a mask ----------------------------------------------------------------------------------

// The row-major places of an input's elements that are not zero.
static nn_tensor places_of_true(const use *u, int32_t index)
{
    const known *mask = whole_input(u, index);
    int64_t *places = mask ? region_allocate(u->memory, (size_t)mask->count, sizeof *places) : NULL;
    int64_t count = 0;
    for (int64_t i = 0; places && i < mask->count; i++)
        if (real_item(mask, i) != 0)
            places[count++] = i;
    return indices_from(u, places, NN_SHAPE(count));
}

static nn_tensor non_zero(const use *u)
{
    nn_shape shape = input_shape(u, 0);
    nn_tensor places = places_of_true(u, 0);
    nn_tensor rows[NN_MAX_RANK];
    if (shape.rank == 0)
        return nn_zeros(u->nn, nn_dtype_of(places), NN_SHAPE(0, nn_size(places, 0)));
    for (int32_t axis = shape.rank - 1; axis >= 0; axis--) {
        nn_tensor size = nn_integer(u->nn, shape.sizes[axis]);
        rows[axis] = nn_mod(places, size);
        places = nn_floor_div(places, size);
    }
    return nn_stack(rows, shape.rank, 0);
}

// The first input and the node's axis of it. With no axis, it is flattened.
static nn_tensor along_axis(const use *u, int32_t *axis)
{
    nn_tensor x = operand(u, 0);
    x = has_attribute(u, "axis") ? x : nn_reshape(x, NN_SHAPE(nn_element_count(x)));
    *axis = axis_within(u, integer_attribute(u, "axis", 0), nn_rank(x));
    return x;
}

static nn_tensor compress(const use *u)
{
    int32_t axis = 0;
    nn_tensor x = along_axis(u, &axis);
    return nn_take(x, axis, places_of_true(u, 1));
}

// ---- Unique -------------------------------------------------------------------------------------

typedef struct rows {
    const known *all;
    int64_t width;
} rows;

// NaN comes last, and equals itself.
static int compare_rows(const rows *self, int64_t first, int64_t second)
{
    for (int64_t i = 0; i < self->width; i++) {
        nn_number a = self->all->items[first * self->width + i];
        nn_number b = self->all->items[second * self->width + i];
        int order = !nn_dtype_is_float(self->all->dtype)
                        ? (a.integer > b.integer) - (a.integer < b.integer)
                    : isunordered(a.real, b.real) ? !isnan(b.real) - !isnan(a.real)
                                                  : (a.real > b.real) - (a.real < b.real);
        if (order != 0)
            return order;
    }
    return 0;
}

static int by_row_then_place(const void *a, const void *b, void *user)
{
    int64_t first = *(const int64_t *)a;
    int64_t second = *(const int64_t *)b;
    int order = compare_rows(user, first, second);
    return order != 0 ? order : (first > second) - (first < second);
}

// `order` gets the places in the order of their rows, and `leaders` the first place of each one's
// row.
static void group_rows(rows *self, int64_t count, int64_t *order, int64_t *leaders)
{
    for (int64_t i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, (size_t)count, sizeof *order, by_row_then_place, self);
    for (int64_t i = 0; i < count; i++) {
        bool is_repeat = i > 0 && compare_rows(self, order[i - 1], order[i]) == 0;
        leaders[order[i]] = is_repeat ? leaders[order[i - 1]] : order[i];
    }
}

static nn_tensor unique(const use *u)
{
    int32_t axis = 0;
    nn_tensor x = along_axis(u, &axis);
    nn_shape shape = nn_shape_of(x);
    int64_t count = shape.sizes[axis];
    nn_tensor slices = nn_reshape(x, NN_SHAPE(sizes_product(&shape, 0, axis), count,
                                              sizes_product(&shape, axis + 1, shape.rank)));
    const known *all = read_value(u, (value){.tensor = nn_transpose(slices, 0, 1)});
    int64_t *order = all ? region_allocate(u->memory, (size_t)count, 5 * sizeof *order) : NULL;
    if (!order)
        return NN_NO_TENSOR;
    int64_t *leaders = order + count;
    int64_t *firsts = leaders + count;
    int64_t *groups = firsts + count;
    int64_t *counts = groups + count;
    group_rows(&(rows){all, count ? all->count / count : 0}, count, order, leaders);
    bool is_sorted = integer_attribute(u, "sorted", 1);
    int64_t found = 0;
    for (int64_t i = 0; i < count; i++) { // in either order, a leader comes before its repeats
        int64_t place = is_sorted ? order[i] : i;
        if (leaders[place] == place)
            firsts[found++] = place;
        groups[place] = leaders[place] == place ? found - 1 : groups[leaders[place]];
        counts[groups[place]]++;
    }
    nn_tensor places = indices_from(u, firsts, NN_SHAPE(found));
    set_output(u, 1, places);
    set_output(u, 2, indices_from(u, groups, NN_SHAPE(count)));
    set_output(u, 3, indices_from(u, counts, NN_SHAPE(found)));
    return nn_take(x, axis, places);
}

// ---- Boxes --------------------------------------------------------------------------------------

typedef struct box {
    float low[2];
    float high[2];
    float score;
    int64_t place;
} box;

typedef struct suppression {
    const known *boxes;
    const known *scores;
    bool has_centres;
    int64_t most;
    float most_overlap;
    float least_score; // NaN if there is none
    box *candidates;
    LIST(int64_t) chosen; // triples: the sample, the class and the box
} suppression;

static box box_at(const suppression *self, int64_t first)
{
    box result = {0};
    for (int32_t side = 0; side < 2; side++) {
        float a = (float)real_item(self->boxes, first + side);
        float b = (float)real_item(self->boxes, first + 2 + side);
        result.low[side] = self->has_centres ? a - b / 2 : fminf(a, b);
        result.high[side] = self->has_centres ? a + b / 2 : fmaxf(a, b);
    }
    return result;
}

static float area_of(const box *self)
{
    return (self->high[0] - self->low[0]) * (self->high[1] - self->low[1]);
}

// The area that both cover, over that which either does.
static float overlap_of(const box *a, const box *b)
{
    float shared = 1;
    for (int32_t side = 0; side < 2; side++)
        shared *= fmaxf(fminf(a->high[side], b->high[side]) - fmaxf(a->low[side], b->low[side]), 0);
    return isgreater(shared, 0.0F) ? shared / (area_of(a) + area_of(b) - shared) : 0;
}

static int by_falling_score(const void *first, const void *second)
{
    const box *a = first;
    const box *b = second;
    return a->score != b->score ? (a->score < b->score ? 1 : -1) : (a->place < b->place ? -1 : 1);
}

// The boxes that are kept gather at the start of the candidates.
static void suppress_class(const use *u, suppression *self, int64_t sample, int64_t class)
{
    const int64_t *sizes = self->scores->shape.sizes;
    box *list = self->candidates;
    int64_t count = 0;
    for (int64_t i = 0; i < sizes[2]; i++) {
        float score = (float)real_item(self->scores, (sample * sizes[1] + class) * sizes[2] + i);
        if (isnan(score) || islessequal(score, self->least_score))
            continue;
        list[count] = box_at(self, 4 * (sample * sizes[2] + i));
        list[count].score = score;
        list[count++].place = i;
    }
    qsort(list, (size_t)count, sizeof *list, by_falling_score);
    for (int64_t i = 0, kept = 0; i < count && kept < self->most; i++) {
        int64_t other = 0;
        while (other < kept && !isgreater(overlap_of(&list[other], &list[i]), self->most_overlap))
            other++;
        if (other < kept)
            continue;
        list[kept++] = list[i];
        int64_t triple[] = {sample, class, list[i].place};
        for (int32_t k = 0; k < 3; k++)
            (void)PUSH(&u->model->to, self->chosen, triple[k]);
    }
}

static nn_tensor non_max_suppression(const use *u)
{
    nn_shape shape = input_shape(u, 1);
    if (shape.rank != 3 ||
        !shapes_equal(input_shape(u, 0), NN_SHAPE(shape.sizes[0], shape.sizes[2], 4)))
        return malformed(u, "the boxes %s and the scores %s do not fit together",
                         shape_text(input_shape(u, 0)).text, shape_text(shape).text);
    suppression work = {.boxes = whole_input(u, 0),
                        .scores = whole_input(u, 1),
                        .has_centres = integer_attribute(u, "center_point_box", 0),
                        .most = integer_input(u, 2, 0),
                        .most_overlap = (float)real_input(u, 3, 0),
                        .least_score = (float)real_input(u, 4, NAN),
                        .candidates =
                            region_allocate(u->memory, (size_t)shape.sizes[2], sizeof(box))};
    int64_t lists = shape.sizes[2] > 0 ? shape.sizes[0] * shape.sizes[1] : 0;
    for (int64_t i = 0; i < lists && !nn_failed(u->nn); i++)
        suppress_class(u, &work, i / shape.sizes[1], i % shape.sizes[1]);
    nn_tensor chosen = indices_from(u, work.chosen.items, NN_SHAPE(work.chosen.count / 3, 3));
    free(work.chosen.items);
    return chosen;
}

const onnx_operator selection_operators[] = {
    {"Compress", 2, 2, 1, compress, .attributes = "axis"},
    {"NonMaxSuppression", 2, 5, 1, non_max_suppression, "center_point_box",
     .settings = FROM_INPUT(0)},
    {"NonZero", 1, 1, 1, non_zero, .settings = FROM_INPUT(0)},
    {"Unique", 1, 1, 4, unique, .attributes = "axis sorted"},
    {0},
};
