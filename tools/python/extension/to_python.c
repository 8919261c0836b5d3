// C's values as Python's.
#include "binding.h"

static context *home_of(const passage *self, const nn_context *nn)
{
    return self->homes[1] && self->homes[1]->self.pointer == nn ? self->homes[1] : self->homes[0];
}

static PyObject *tensor_to_python(passage *self, nn_tensor handle)
{
    if (self->borrows && nn_is_valid(handle))
        handle = nn_share(handle);
    context *home = home_of(self, handle.context);
    return handle.slot && home ? tensor_create(home, handle) : Py_NewRef(Py_None);
}

static PyObject *object_to_python(passage *self, const c_field *field, void *pointer)
{
    context *home = home_of(self, pointer);
    if (!pointer)
        return Py_NewRef(Py_None);
    if (home && home->self.pointer == pointer)
        return Py_NewRef((PyObject *)home);
    bool is_made = field->role == RESULT && self->made && self->made->type == field->type;
    object *made =
        is_made ? (object *)Py_NewRef((PyObject *)self->made) : object_create(field->type, home);
    if (!made)
        return NULL;
    made->pointer = pointer;
    made->is_owner = !self->borrows;
    memcpy(made->counts, self->counts, sizeof made->counts);
    if (field->role == RESULT && field->type != layer_type)
        made->kept = Py_XNewRef(self->kept);
    if (field->type == layer_type) {
        nn_layer_retain(pointer);
        if (made->is_owner)
            nn_layer_destroy(pointer); // from now on it lives by its references and parents
    }
    return &made->base;
}

static PyObject *text_to_python(const char *text, int64_t length)
{
    if (!text)
        return Py_NewRef(Py_None);
    return PyUnicode_DecodeUTF8(text, length < 0 ? (Py_ssize_t)strlen(text) : length,
                                "surrogateescape");
}

static PyObject *sizes_to_python(const c_type *type, const void *place)
{
    const nn_shape *shape = place;
    const nn_axes *axes = place;
    int32_t count = type->kind == SHAPE ? shape->rank : axes->count;
    PyObject *tuple = count < 0 ? Py_NewRef(Py_None) : PyTuple_New(count);
    for (int32_t i = 0; tuple && i < count; i++) {
        PyObject *size = PyLong_FromLongLong(type->kind == SHAPE ? shape->sizes[i] : axes->axes[i]);
        if (!size || PyTuple_SetItem(tuple, i, size) != 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *struct_to_python(passage *self, const c_type *type, const char *base)
{
    bool borrowed = self->borrows;
    self->borrows = true;
    PyObject *dict = PyDict_New();
    PyObject *key, *index;
    for (Py_ssize_t at = 0; dict && PyDict_Next(type->python, &at, &key, &index);) {
        PyObject *value = field_to_python(self, type, &type->fields[PyLong_AsLong(index)], base);
        if (!value || PyDict_SetItem(dict, key, value) != 0)
            Py_CLEAR(dict);
        Py_XDECREF(value);
    }
    self->borrows = borrowed;
    return dict;
}

static PyObject *value_to_python(passage *self, const c_field *field, const void *place)
{
    const c_type *type = field->type;
    switch (type->kind) {
    case TENSOR:
        return tensor_to_python(self, *(const nn_tensor *)place);
    case BOOL:
        return PyBool_FromLong(*(const bool *)place);
    case CHARACTER:
        return text_to_python(place, *(const char *)place != '\0');
    case SIGNED:
        return PyLong_FromLongLong(read_integer(type, place));
    case UNSIGNED:
        return PyLong_FromUnsignedLongLong((uint64_t)read_integer(type, place));
    case REAL:
        return PyFloat_FromDouble(type->size == 8 ? *(const double *)place : *(const float *)place);
    case TEXT:
        return text_to_python(*(const char *const *)place, -1);
    case SHAPE:
    case AXES:
        return sizes_to_python(type, place);
    case STRUCT:
        return struct_to_python(self, type, place);
    case OBJECT:
        return object_to_python(self, field, *(void *const *)place);
    case ADDRESS:
    case CALLBACK:
        if (*(void *const *)place)
            return PyLong_FromVoidPtr(*(void *const *)place);
    case VOID:
        break;
    }
    return Py_NewRef(Py_None);
}

static PyObject *array_to_python(passage *self, const c_field *field, const char *array,
                                 int64_t length)
{
    PyObject *list = PyList_New(length);
    for (int64_t i = 0; list && i < length; i++) {
        PyObject *item = value_to_python(self, field, array + i * field->type->size);
        if (!item || PyList_SetItem(list, i, item) != 0)
            Py_CLEAR(list);
    }
    return list;
}

// Memory of no type or of unknown length comes as its address.
PyObject *field_to_python(passage *self, const c_type *owner, const c_field *field,
                          const char *base)
{
    const char *place = base + field->offset;
    if (field->form == VALUE && field->length == NO_LENGTH)
        return value_to_python(self, field, place);
    if (field->form == INLINE)
        return array_to_python(self, field, place, field->extent);
    char *pointer = *(char *const *)place;
    if (!pointer)
        return Py_NewRef(Py_None);
    if (field->form == POINTER)
        return value_to_python(self, field, pointer);
    int64_t length = stated_length(self, owner, field, base);
    if (field->form == VALUE)
        return text_to_python(pointer, length);
    return length < 0 || field->type->kind == VOID ? PyLong_FromVoidPtr(pointer)
                                                   : array_to_python(self, field, pointer, length);
}
