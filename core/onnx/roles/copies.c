// Getting a parameter back from the copy that an exporter made of it.
#include "onnx/roles/roles.h"

#include <stdlib.h>

static bool are_equal(const nn_array *a, const nn_array *b)
{
    return a->dtype == b->dtype && shapes_equal(a->shape, b->shape) &&
           (a->bytes == 0 || memcmp(a->data, b->data, a->bytes) == 0);
}

// The stored tensor of this name, unless it is known to be no parameter. Else ABSENT.
static int32_t stored_parameter(const model *self, const char *name)
{
    int32_t found = name ? find_slot(self, span_of(name)) : ABSENT;
    bool may_be =
        is_undecided(self, found) || (found != ABSENT && self->slots[found].role == ROLE_PARAMETER);
    return may_be ? found : ABSENT;
}

static int32_t parameter_for(model *self, const char *name, nn_array array, const char *reason)
{
    int32_t found = stored_parameter(self, name);
    if (found == ABSENT || !are_equal(&self->slots[found].array, &array))
        return add_stored(self, name, array, ROLE_PARAMETER, reason);
    if (self->slots[found].role == ROLE_NONE)
        set_role(&self->slots[found], ROLE_PARAMETER, reason);
    return found;
}

static void compute_copy(model *self, int32_t copy, const char *op_type, int32_t parameter,
                         int32_t setting)
{
    if (nn_failed(self->to.nn))
        return;
    set_step(self, op_type, parameter, setting, copy);
    set_role(
        &self->slots[copy], ROLE_COPY,
        text_format(&self->memory, "it is the %s of %s", op_type, self->slots[parameter].name));
}

void name_parameter(model *self, int32_t slot_number, const char *name, const char *reason)
{
    int32_t found = stored_parameter(self, name);
    if (found != ABSENT && found != slot_number &&
        are_equal(&self->slots[found].array, &self->slots[slot_number].array)) {
        compute_copy(self, slot_number, "Identity", found, ABSENT);
        return;
    }
    if (found != slot_number)
        rename_slot(self, slot_number, name);
    set_role(&self->slots[slot_number], ROLE_PARAMETER, reason);
}

// ---- Transposed ---------------------------------------------------------------------------------

// In tiles, so that both sides stay in the cache.
static void transpose_into(char *target, const nn_array *matrix)
{
    enum { TILE = 32 };
    size_t width = nn_dtype_size(matrix->dtype);
    size_t rows = (size_t)matrix->shape.sizes[0];
    size_t columns = (size_t)matrix->shape.sizes[1];
    const char *source = matrix->data;
    for (size_t top = 0; top < rows; top += TILE)
        for (size_t column = 0; column < columns; column++)
            for (size_t row = top; row < rows && row < top + TILE; row++)
                memcpy(target + (column * rows + row) * width,
                       source + (row * columns + column) * width, width);
}

bool is_transpose_of(const nn_array *a, const nn_array *b)
{
    size_t width = nn_dtype_size(a->dtype);
    int64_t rows = a->shape.sizes[0];
    int64_t columns = a->shape.sizes[1];
    bool fits = a->shape.rank == 2 && a->dtype == b->dtype && a->bytes > 0 &&
                shapes_equal(b->shape, NN_SHAPE(columns, rows));
    for (int64_t i = 0; fits && i < rows * columns; i++)
        fits = memcmp((const char *)a->data + (size_t)i * width,
                      (const char *)b->data + (size_t)(i % columns * rows + i / columns) * width,
                      width) == 0;
    return fits;
}

// Most of a transformer's weights come here, so one takes the place of its copy if it can.
bool restore_transposed(model *self, int32_t copy, const char *name)
{
    nn_array array = self->slots[copy].array;
    if (array.shape.rank != 2 || array.bytes == 0)
        return false;
    bool is_shared = self->slots[copy].is_shared;
    char *turned = is_shared ? region_allocate(&self->memory, array.bytes, 1)
                             : allocate(&self->to, array.bytes, 1);
    if (!turned)
        return false;
    transpose_into(turned, &array);
    if (is_shared) {
        array.data = turned;
    } else {
        memcpy((void *)array.data, turned, array.bytes);
        free(turned);
    }
    array.shape = NN_SHAPE(array.shape.sizes[1], array.shape.sizes[0]);
    int32_t parameter = parameter_for(self, name, array, "the file holds it transposed");
    compute_copy(self, copy, "Transpose", parameter, ABSENT);
    return true;
}

// ---- Exponential --------------------------------------------------------------------------------

bool restore_exponential(model *self, int32_t copy, const char *name)
{
    nn_array array = self->slots[copy].array;
    float *logarithms =
        array.dtype == NN_F32 ? region_allocate(&self->memory, array.bytes, 1) : NULL;
    const float *powers = array.data;
    for (int64_t i = 0; logarithms && i < shape_elements(array.shape); i++) {
        if (!isnormal(powers[i]) || powers[i] < 0)
            return false;
        logarithms[i] = logf(powers[i]);
    }
    if (!logarithms)
        return false;
    array.data = logarithms;
    int32_t parameter = stored_parameter(self, name);
    if (parameter == ABSENT || !shapes_equal(self->slots[parameter].array.shape, array.shape))
        parameter = parameter_for(self, name, array, "the file holds its exponential");
    compute_copy(self, copy, "Exp", parameter, ABSENT);
    return true;
}

// ---- Repeated -----------------------------------------------------------------------------------

// Keeps the first slice along an axis, if all are equal.
static bool drop_repeats(model *self, nn_array *array, int32_t axis)
{
    int64_t count = array->shape.sizes[axis];
    int64_t outer = sizes_product(&array->shape, 0, axis);
    if (count < 2 || array->bytes == 0 || !repeats_along(array, outer, count))
        return false;
    size_t slice = array->bytes / (size_t)(outer * count);
    char *kept = region_allocate(&self->memory, (size_t)outer, slice);
    for (size_t i = 0; kept && i < (size_t)outer; i++)
        memcpy(kept + i * slice, (const char *)array->data + i * slice * (size_t)count, slice);
    if (!kept)
        return false;
    array->data = kept;
    array->bytes /= (size_t)count;
    array->shape.sizes[axis] = 1;
    return true;
}

// Equal numbers show nothing in a parameter that starts as zeros: there only the batch is dropped.
bool restore_repeated(model *self, int32_t copy, const char *name)
{
    enum { EXPAND_SINCE = 8 };
    nn_array array = self->slots[copy].array;
    nn_shape whole = array.shape;
    bool is_blank = is_filled(&array);
    int64_t batch = self->input_count > 0 ? self->inputs[0].shape.sizes[0] : 0;
    bool has_dropped = false;
    for (int32_t axis = 0; axis < whole.rank && self->opset >= EXPAND_SINCE; axis++)
        if (!is_blank || (!has_dropped && axis < whole.rank - 1 && whole.sizes[axis] == batch))
            has_dropped |= drop_repeats(self, &array, axis);
    if (!has_dropped)
        return false;
    int32_t found = stored_parameter(self, name);
    nn_shape own = found == ABSENT ? array.shape : self->slots[found].array.shape;
    if (own.rank < whole.rank && shape_elements(own) == shape_elements(array.shape) &&
        shapes_equal(own, sizes_from(array.shape, whole.rank - own.rank)))
        array.shape = own;
    int32_t parameter = parameter_for(self, name, array, "the file holds it repeated");
    compute_copy(self, copy, "Expand", parameter, add_sizes(self, whole));
    return true;
}

bool restore_reshaped(model *self, int32_t copy, const char *name)
{
    int32_t found = stored_parameter(self, name);
    if (found == ABSENT)
        return false;
    nn_array array = self->slots[copy].array;
    array.shape = self->slots[found].array.shape;
    if (array.bytes != self->slots[found].array.bytes ||
        !are_equal(&array, &self->slots[found].array))
        return false;
    compute_copy(self, copy, "Reshape", found, add_sizes(self, self->slots[copy].array.shape));
    return true;
}

// ---- Looked up ----------------------------------------------------------------------------------

// Numbers the rows of an array, with those of a table first. Equal rows get one number.
static void number_rows(model *self, const nn_array *array, size_t row_bytes, names *seen,
                        int64_t *numbers)
{
    for (size_t row = 0; row < (size_t)array->shape.sizes[0]; row++) {
        span bytes = {(const char *)array->data + row * row_bytes, row_bytes};
        int32_t number = names_add(&self->to, seen, bytes);
        if (numbers)
            numbers[row] = number;
    }
}

// The different rows of a matrix, and in `indices` which of them each row is. With `table`, they
// are its rows. The data is NULL if that fails, or if no row repeats.
static nn_array different_rows(model *self, const nn_array *matrix, const nn_array *table,
                               int64_t *indices)
{
    int64_t count = matrix->shape.sizes[0];
    size_t row_bytes = (size_t)matrix->shape.sizes[1] * nn_dtype_size(matrix->dtype);
    names seen = {0};
    if (table)
        number_rows(self, table, row_bytes, &seen, NULL);
    int64_t own = seen.count;
    number_rows(self, matrix, row_bytes, &seen, indices);
    nn_array rows = {.dtype = matrix->dtype,
                     .shape = NN_SHAPE(seen.count, matrix->shape.sizes[1]),
                     .bytes = (size_t)seen.count * row_bytes};
    bool fits = table ? seen.count == own && own == table->shape.sizes[0] : seen.count < count;
    names_free(&seen);
    char *kept =
        fits && !nn_failed(self->to.nn) ? region_allocate(&self->memory, rows.bytes, 1) : NULL;
    for (size_t i = 0; kept && i < (size_t)count; i++)
        memcpy(kept + (size_t)indices[i] * row_bytes, (const char *)matrix->data + i * row_bytes,
               row_bytes);
    rows.data = kept;
    return rows;
}

static int32_t add_indices(model *self, const int64_t *indices, nn_shape shape)
{
    nn_array listed = {.data = indices,
                       .bytes = (size_t)shape_elements(shape) * sizeof *indices,
                       .shape = shape,
                       .dtype = NN_I64};
    return add_stored(self, "rows", listed, ROLE_CONSTANT, "it lists rows");
}

static int32_t add_rows(model *self, const char *name, nn_array rows)
{
    return add_stored(self, text_format(&self->memory, "%s.folded", name), rows, ROLE_PARAMETER,
                      "it has those rows of the table that the model looks up");
}

enum { MOST_FOLDED_BYTES = 1 << 22 }; // more than exporters fold

static bool shows_its_rows(const nn_array *array)
{
    return array->shape.rank >= 2 && array->bytes <= MOST_FOLDED_BYTES && !is_filled(array);
}

// The rows that were looked up are those of the table, if the file has it. If not, the different
// ones among them are all that is left of it.
bool restore_looked_up(model *self, int32_t copy, const char *name)
{
    nn_array matrix = self->slots[copy].array;
    int32_t table = stored_parameter(self, name);
    const nn_array *whole = table == ABSENT ? NULL : &self->slots[table].array;
    if (!shows_its_rows(&matrix))
        return false;
    nn_shape places = matrix.shape;
    int64_t width = places.sizes[--places.rank];
    matrix.shape = NN_SHAPE(shape_elements(places), width);
    int64_t *indices =
        region_allocate(&self->memory, (size_t)matrix.shape.sizes[0], sizeof *indices);
    if (!indices ||
        (whole && (!shows_its_rows(whole) || whole->dtype != matrix.dtype ||
                   !shapes_equal(whole->shape, NN_SHAPE(whole->shape.sizes[0], width)))))
        return false;
    nn_array rows = different_rows(self, &matrix, whole, indices);
    if (!rows.data)
        return false;
    table = whole ? table : add_rows(self, name, rows);
    compute_copy(self, copy, "Gather", table, add_indices(self, indices, places));
    return true;
}

// A bias for relative positions has a row for each distance, and is then turned so that the heads
// come first: [1, heads, queries, keys].
bool restore_looked_up_across(model *self, int32_t copy, const char *name)
{
    nn_array matrix = self->slots[copy].array;
    nn_shape shape = matrix.shape;
    int32_t axis = 1; // of the places
    while (axis < shape.rank && shape.sizes[axis - 1] == 1)
        axis++;
    if (!shows_its_rows(&matrix) || axis == shape.rank)
        return false;
    nn_shape places = sizes_from(shape, axis);
    matrix.shape = NN_SHAPE(shape.sizes[axis - 1], shape_elements(places));
    char *turned = region_allocate(&self->memory, matrix.bytes, 1);
    int64_t *indices =
        region_allocate(&self->memory, (size_t)matrix.shape.sizes[1], sizeof *indices);
    if (!turned || !indices)
        return false;
    transpose_into(turned, &matrix);
    matrix.data = turned;
    matrix.shape = NN_SHAPE(matrix.shape.sizes[1], matrix.shape.sizes[0]);
    nn_array rows = different_rows(self, &matrix, NULL, indices);
    if (!rows.data)
        return false;
    transpose_into(turned, &rows);
    shape.sizes[axis] = rows.shape.sizes[0];
    shape.rank = axis + 1;
    rows.data = turned;
    rows.shape = shape;
    int32_t table = add_rows(self, name, rows);
    compute_copy(self, copy, "Gather", table, add_indices(self, indices, places));
    set_axis(self, copy, axis);
    return true;
}

// ---- Sliced -------------------------------------------------------------------------------------

// Where `count` slices along an axis are the part. ABSENT unless there is just one such place.
static int64_t only_place(const nn_array *whole, const nn_array *part, int32_t axis, int64_t count)
{
    size_t outer = (size_t)sizes_product(&whole->shape, 0, axis);
    size_t run = part->bytes / outer;
    int64_t found = ABSENT;
    for (int64_t start = 0; start + count <= whole->shape.sizes[axis]; start++) {
        const char *first = (const char *)whole->data + (size_t)start * (run / (size_t)count);
        size_t same = 0;
        while (same < outer && memcmp(first + same * (whole->bytes / outer),
                                      (const char *)part->data + same * run, run) == 0)
            same++;
        if (same == outer && found != ABSENT)
            return ABSENT;
        found = same == outer ? start : found;
    }
    return found;
}

bool restore_sliced(model *self, int32_t copy, const char *name)
{
    int32_t parameter = stored_parameter(self, name);
    nn_array part = self->slots[copy].array;
    if (parameter == ABSENT || part.bytes == 0 || part.bytes > MOST_FOLDED_BYTES)
        return false;
    nn_array whole = self->slots[parameter].array;
    bool drops_axis = part.shape.rank < whole.shape.rank;
    for (int32_t axis = 0; axis < whole.shape.rank && whole.dtype == part.dtype; axis++) {
        nn_shape cut = whole.shape;
        int64_t count = cut.sizes[axis] = drops_axis ? 1 : part.shape.sizes[axis];
        cut.rank -= drops_axis;
        for (int32_t later = axis; drops_axis && later < cut.rank; later++)
            cut.sizes[later] = cut.sizes[later + 1];
        if (!shapes_equal(part.shape, cut))
            continue;
        int64_t start = only_place(&whole, &part, axis, count);
        int64_t *indices =
            start == ABSENT ? NULL : region_allocate(&self->memory, (size_t)count, sizeof *indices);
        if (!indices)
            continue;
        for (int64_t i = 0; i < count; i++)
            indices[i] = start + i;
        compute_copy(self, copy, "Gather", parameter,
                     add_indices(self, indices, drops_axis ? NN_SCALAR_SHAPE : NN_SHAPE(count)));
        set_axis(self, copy, axis);
        return true;
    }
    return false;
}
