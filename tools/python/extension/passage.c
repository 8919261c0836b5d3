// What the conversions of one call share: scratch memory, references, and lengths.
#include "binding.h"

void passage_begin(passage *self, const char *name)
{
    memset(self, 0, offsetof(passage, scratch));
    self->name = name;
}

void passage_end(passage *self)
{
    Py_XDECREF(self->kept);
    Py_XDECREF((PyObject *)self->made);
}

bool passage_keep(passage *self, PyObject *item)
{
    if (!self->kept)
        self->kept = PyList_New(0);
    return self->kept && PyList_Append(self->kept, item) == 0;
}

void *passage_allocate(passage *self, size_t bytes)
{
    bytes = (bytes + 15) / 16 * 16;
    if (bytes <= SCRATCH_BYTES - self->used) {
        self->used += bytes;
        return memset(self->scratch + self->used - bytes, 0, bytes);
    }
    PyObject *block = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)bytes);
    void *memory = block && passage_keep(self, block) ? PyByteArray_AsString(block) : NULL;
    Py_XDECREF(block);
    return memory ? memset(memory, 0, bytes) : NULL;
}

int64_t read_integer(const c_type *type, const void *place)
{
    if (type->size == sizeof(int64_t))
        return *(const int64_t *)place;
    return type->kind == SIGNED ? *(const int32_t *)place : (int64_t) * (const uint32_t *)place;
}

void write_integer(const c_type *type, void *place, int64_t value)
{
    if (type->size == sizeof(int64_t))
        *(int64_t *)place = value;
    else
        *(int32_t *)place = (int32_t)value;
}

// For memory with no type of its own, in bytes of the struct's `dtype`.
static int64_t length_of_shape(const c_type *owner, const c_field *field, const char *base)
{
    const nn_shape *shape = (const nn_shape *)(base + owner->fields[field->length].offset);
    int64_t length = 1;
    for (int32_t i = 0; i < owner->field_count && field->type->kind == VOID; i++)
        if (strcmp(owner->fields[i].name, "dtype") == 0)
            length = (int64_t)nn_dtype_size(*(const nn_dtype *)(base + owner->fields[i].offset));
    for (int32_t i = 0; i < shape->rank; i++)
        if (__builtin_mul_overflow(length, shape->sizes[i], &length))
            return INT64_MAX;
    return length;
}

int64_t stated_length(const passage *self, const c_type *owner, const c_field *field,
                      const char *base)
{
    if (field->length < 0)
        return field->length == NO_LENGTH ? -1 : self->counts[INPUT_COUNT - field->length];
    const c_field *stating = &owner->fields[field->length];
    return stating->type->kind == SHAPE ? length_of_shape(owner, field, base)
                                        : read_integer(stating->type, base + stating->offset);
}

static bool fill_unseen(passage *self, const c_type *owner, const c_field *field, char *base,
                        int64_t length)
{
    if (field->role == SIZE)
        write_integer(field->type, base + field->offset, field->extent);
    if (field->length >= 0 && length >= 0 && owner->fields[field->length].role == LENGTH) {
        const c_field *stating = &owner->fields[field->length];
        write_integer(stating->type, base + stating->offset, length);
    }
    if (field->role == USER) {
        if (!self->made && !(self->made = object_create(NULL, NULL)))
            return false;
        *(object **)(base + field->offset) = self->made;
    }
    return true;
}

static bool check_or_allocate(passage *self, const c_type *owner, const c_field *field, char *base,
                              int64_t length)
{
    int64_t stated = field->form == POINTER ? 1 : stated_length(self, owner, field, base);
    if (field->role == RETURNED) {
        void *room = passage_allocate(self, (size_t)(stated > 0 ? stated : 0) * field->type->size);
        *(void **)(base + field->offset) = room;
        return room != NULL;
    }
    bool is_exact = field->form == LIST && stated >= 0;
    if (length < 0 || length == stated || (length > stated && !is_exact))
        return true;
    PyErr_Format(PyExc_ValueError, "%s: `%s` has %lld %s, but %lld are needed", self->name,
                 field->name, (long long)length, field->type->kind == VOID ? "bytes" : "elements",
                 (long long)stated);
    return false;
}

bool complete_fields(passage *self, const c_type *owner, char *base, const int64_t *lengths)
{
    const c_field *fields = owner->fields;
    for (int32_t i = 0; i < owner->field_count; i++)
        if (!fill_unseen(self, owner, &fields[i], base, lengths[i]))
            return false;
    for (int32_t i = 0; i < owner->field_count; i++) {
        if (fields[i].remembered_as)
            self->counts[INPUT_COUNT - fields[i].remembered_as] =
                fields[i].form == LIST ? (lengths[i] > 0 ? lengths[i] : 0)
                                       : read_integer(fields[i].type, base + fields[i].offset);
        if (fields[i].form >= POINTER &&
            !check_or_allocate(self, owner, &fields[i], base, lengths[i]))
            return false;
    }
    return true;
}
