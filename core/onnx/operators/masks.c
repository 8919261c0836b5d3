// Finds the masks of attention that are constant, and are one number or a band of diagonals.
//
// Exporters store such a mask, or compute it from shapes by dozens of nodes. It is read once, and
// from then on is spelled with nn_tril and nn_triu, which the rewrite of attention understands.
#include "onnx/operators/operators.h"

#include "base/table.h"

#include <stdlib.h>

enum { MOST_ELEMENTS = 1 << 28, MOST_FORMS = 256 }; // of one matrix; that a model remembers

// Element (i, j) of each matrix is `inside` if first <= j - i <= last, and else `outside`.
typedef struct mask_form {
    uint64_t key; // 0 if it is unused
    bool is_band; // false: the mask has no such form
    int64_t first;
    int64_t last;
    float inside;
    float outside;
} mask_form;

// The oldest makes room.
struct mask_forms {
    int32_t next;
    mask_form items[MOST_FORMS];
};

// ---- Which values they are ----------------------------------------------------------------------

// How many of the step's first inputs can carry a mask to its output.
static int32_t count_carriers(const step *current)
{
    if (step_is_among(current, "Add Sub Mul Where And Or"))
        return current->input_count;
    return step_is_among(current, "Not Cast CastLike Identity Expand Reshape Unsqueeze Slice");
}

void find_mask_readers(model *self)
{
    enum { ATTENTION_MASK = 3 };
    bool *is_mask = allocate(&self->to, (size_t)self->names.count, sizeof *is_mask);
    bool has_any = false;
    for (int32_t i = self->step_count - 1; is_mask && i >= 0; i--) {
        step *current = &self->steps[i];
        bool carries = current->output_count > 0 && current->outputs[0] != ABSENT &&
                       is_mask[current->outputs[0]];
        current->mask_inputs = step_is(current, "Attention") ? 1U << ATTENTION_MASK
                               : carries                     ? (1U << count_carriers(current)) - 1
                                                             : 0;
        uint32_t marked = step_is(current, "Softmax") ? 1 : current->mask_inputs;
        for (int32_t k = 0; k <= ATTENTION_MASK; k++)
            if (marked >> k & 1 && step_input(current, k) != ABSENT)
                is_mask[step_input(current, k)] = true;
        has_any = has_any || current->mask_inputs;
    }
    free(is_mask);
    self->masks = has_any ? region_allocate(&self->memory, 1, sizeof *self->masks) : NULL;
}

static uint64_t with_shape(uint64_t hash, nn_shape shape)
{
    for (int32_t axis = 0; axis < shape.rank; axis++)
        hash = hash_mix(hash, (uint64_t)shape.sizes[axis]);
    return hash_mix(hash, (uint64_t)shape.rank);
}

static uint64_t origin_of(const use *u, int32_t slot_number)
{
    bool is_constant = u->model->slots[slot_number].role == ROLE_CONSTANT;
    return is_constant ? (uint64_t)slot_number + 1 : u->origins[slot_number];
}

// Of the step's outputs; 0 if they depend on more than constants and shapes.
static uint64_t origin_of_results(const use *u)
{
    uint64_t hash = 1;
    for (int32_t i = 0; hash && i < u->step->input_count; i++) {
        uint64_t own = has_input(u, i) ? origin_of(u, u->step->inputs[i]) : 1;
        hash = own ? hash_mix(hash, own) | 1 : 0;
    }
    bool draws =
        hash &&
        step_is_among(
            u->step,
            "Dropout Bernoulli RandomNormal RandomNormalLike RandomUniform RandomUniformLike");
    return draws || u->step->body_count > 0 ? 0 : hash;
}

void note_origins(const use *u)
{
    uint64_t hash = origin_of_results(u);
    const known *sizes = has_output(u, 0) ? u->values[u->step->outputs[0]].host : NULL;
    if (sizes && step_is_among(u->step, "Shape Size")) {
        hash = 1;
        for (int64_t i = 0; i < sizes->count; i++)
            hash = hash_mix(hash, (uint64_t)sizes->items[i].integer) | 1;
    }
    for (int32_t i = 0; hash && i < u->step->output_count; i++)
        if (has_output(u, i))
            u->origins[u->step->outputs[i]] = hash_mix(hash, (uint64_t)u->step->outputs[i]) | 1;
}

// ---- Their form ---------------------------------------------------------------------------------

// Tries the band that the elements equal to `inside` span.
static mask_form band_of(const float *matrix, int64_t rows, int64_t columns, float inside,
                         float outside)
{
    mask_form form = {
        .is_band = true, .first = columns, .last = -rows, .inside = inside, .outside = outside};
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < columns; j++) {
            if (matrix[i * columns + j] == inside) {
                form.first = j - i < form.first ? j - i : form.first;
                form.last = j - i > form.last ? j - i : form.last;
            }
        }
    }
    for (int64_t i = 0; i < rows && form.is_band; i++)
        for (int64_t j = 0; j < columns; j++)
            form.is_band &= matrix[i * columns + j] ==
                            (j - i >= form.first && j - i <= form.last ? inside : outside);
    return form;
}

static mask_form form_of_matrix(const float *matrix, int64_t rows, int64_t columns)
{
    float other = matrix[0];
    for (int64_t i = 0; i < rows * columns && other == matrix[0]; i++)
        other = matrix[i];
    if (isnan(other) || (other != matrix[0] && (rows == 1 || columns == 1)))
        return (mask_form){0};
    mask_form form =
        band_of(matrix, rows, columns, fmaxf(matrix[0], other), fminf(matrix[0], other));
    return form.is_band ? form : band_of(matrix, rows, columns, form.outside, form.inside);
}

// A batch of masks can be large, so the device makes one matrix of it, with NaN where they differ.
static mask_form read_form(const use *u, nn_tensor mask)
{
    int64_t rows = nn_size(mask, -2);
    int64_t columns = nn_size(mask, -1);
    float *matrix = allocate(&u->model->to, (size_t)(rows * columns), sizeof *matrix);
    nn_scope scope = nn_scope_begin(u->nn);
    nn_tensor all = nn_reshape(nn_cast(mask, NN_F32), NN_SHAPE(-1, rows, columns));
    nn_tensor least = nn_min(all, NN_AXES(0), false);
    nn_tensor agree = nn_equal(least, nn_max(all, NN_AXES(0), false));
    nn_tensor common = nn_where(agree, least, number_like(least, NAN));
    mask_form form = {0};
    if (matrix && nn_constant_to_f32(common, matrix, rows * columns) == NN_OK)
        form = form_of_matrix(matrix, rows, columns);
    nn_scope_end(scope);
    free(matrix);
    return form;
}

// Of an input of the step.
static mask_form form_of(const use *u, int32_t index)
{
    uint64_t origin = has_input(u, index) ? origin_of(u, u->step->inputs[index]) : 0;
    if (!origin || input_shape(u, index).rank < 2)
        return (mask_form){0};
    nn_tensor mask = operand(u, index);
    nn_dtype dtype = nn_dtype_of(mask);
    if (nn_element_count(mask) < 2 || nn_size(mask, -1) * nn_size(mask, -2) > MOST_ELEMENTS ||
        dtype == NN_F64 || (dtype != NN_BOOL && !nn_dtype_is_float(dtype)))
        return (mask_form){0};
    struct mask_forms *forms = u->model->masks;
    uint64_t key = with_shape(hash_mix(hash_mix(origin, (uint64_t)u->samples), nn_dtype_of(mask)),
                              nn_shape_of(mask)) |
                   1;
    for (const mask_form *form = forms->items; form < forms->items + MOST_FORMS; form++)
        if (form->key == key)
            return *form;
    mask_form form = read_form(u, mask);
    form.key = key;
    if (!nn_failed(u->nn)) {
        forms->items[forms->next] = form;
        forms->next = (forms->next + 1) % MOST_FORMS;
    }
    return form;
}

static nn_tensor spelled_out(nn_tensor mask, mask_form form)
{
    if (form.inside == form.outside)
        return nn_full(mask.context, nn_dtype_of(mask), nn_shape_of(mask), form.inside);
    nn_tensor band = nn_ones(mask.context, NN_BOOL, NN_SHAPE(nn_size(mask, -2), nn_size(mask, -1)));
    band = nn_triu(nn_tril(band, form.last), form.first);
    if (nn_dtype_of(mask) == NN_BOOL)
        return nn_broadcast(form.inside != 0 ? band : nn_not(band), nn_shape_of(mask));
    return nn_broadcast(
        nn_where(band, number_like(mask, form.inside), number_like(mask, form.outside)),
        nn_shape_of(mask));
}

void respell_masks(const use *u)
{
    if (origin_of_results(u)) // the step that ends the constant part gets the whole of it
        return;
    for (int32_t i = 0; u->step->mask_inputs >> i; i++) {
        mask_form form = u->step->mask_inputs >> i & 1 ? form_of(u, i) : (mask_form){0};
        if (form.is_band)
            u->values[u->step->inputs[i]].tensor = spelled_out(operand(u, i), form);
    }
}
