// Python's values as C's.
#include "binding.h"

static bool refuse(const passage *self, const c_field *field, const char *wanted, PyObject *given)
{
    PyErr_Clear();
    PyErr_Format(PyExc_TypeError, "%s: `%s` must be %s, not %R", self->name, field->name, wanted,
                 (PyObject *)Py_TYPE(given));
    return false;
}

static void note_home(passage *self, context *home)
{
    if (!self->homes[0])
        self->homes[0] = home;
    else if (!self->homes[1] && home != self->homes[0])
        self->homes[1] = home;
}

// Takes over a new reference, or NULL, and keeps it until the passage ends.
static PyObject *kept(passage *self, PyObject *item)
{
    bool is_kept = item && passage_keep(self, item);
    Py_XDECREF(item);
    return is_kept ? item : NULL;
}

// ---- Numbers and text ---------------------------------------------------------------------------

static bool integer_from(passage *self, const c_field *field, PyObject *given, int64_t lowest,
                         int64_t highest, int64_t *value)
{
    int overflow = 0;
    *value = PyLong_AsLongLongAndOverflow(given, &overflow);
    if (*value == -1 && PyErr_Occurred())
        return refuse(self, field, "an integer", given);
    if (overflow > 0 && lowest == 0 && highest == INT64_MAX && PyLong_Check(given)) {
        *value = (int64_t)PyLong_AsUnsignedLongLong(given);
        return !PyErr_Occurred();
    }
    if (!overflow && *value >= lowest && *value <= highest)
        return true;
    PyErr_Format(PyExc_OverflowError, "%s: `%s` cannot be %R", self->name, field->name, given);
    return false;
}

static bool whole_number_from(passage *self, const c_field *field, void *place, PyObject *given)
{
    bool is_signed = field->type->kind == SIGNED;
    int64_t highest = field->type->size == 8 ? INT64_MAX : is_signed ? INT32_MAX : UINT32_MAX;
    int64_t value;
    if (!integer_from(self, field, given, is_signed ? -highest - 1 : 0, highest, &value))
        return false;
    write_integer(field->type, place, value);
    return true;
}

static bool real_from(passage *self, const c_field *field, void *place, PyObject *given)
{
    double value = PyFloat_AsDouble(given);
    if (value == -1 && PyErr_Occurred())
        return refuse(self, field, "a number", given);
    if (field->type->size == sizeof(double))
        *(double *)place = value;
    else
        *(float *)place = (float)value;
    return true;
}

// Only text whose length is passed too may hold zeros.
static bool text_from(passage *self, const c_field *field, char **text, PyObject *given,
                      int64_t *length)
{
    *text = NULL;
    if (given == Py_None)
        return true;
    PyObject *bytes = kept(self, PyOS_FSPath(given));
    if (!bytes)
        return refuse(self, field, "text or a path", given);
    if (PyUnicode_Check(bytes))
        bytes = kept(self, PyUnicode_AsEncodedString(bytes, "utf-8", "surrogateescape"));
    Py_ssize_t size = 0;
    bool is_counted = field->form == VALUE && field->length >= 0;
    if (!bytes || PyBytes_AsStringAndSize(bytes, text, is_counted ? &size : NULL) != 0)
        return false;
    *length = is_counted ? size : -1;
    return true;
}

static bool character_from(passage *self, const c_field *field, char *place, PyObject *given)
{
    char *text;
    int64_t unused;
    if (!text_from(self, field, &text, given, &unused))
        return false;
    if (text && strlen(text) > 1) {
        PyErr_Format(PyExc_ValueError, "%s: `%s` must be one ASCII character, not %R", self->name,
                     field->name, given);
        return false;
    }
    *place = (char)(text ? text[0] : 0);
    return true;
}

// A lone integer stands for a list of one.
static bool sizes_from(passage *self, const c_field *field, PyObject *given, int64_t highest,
                       nn_shape *shape)
{
    bool is_list = !PyLong_Check(given) && PySequence_Check(given);
    PyObject *items = is_list ? PySequence_Tuple(given) : PyTuple_Pack(1, given);
    Py_ssize_t count = items ? PyTuple_Size(items) : 0;
    if (count > NN_MAX_RANK)
        PyErr_Format(PyExc_ValueError, "%s: `%s` has %zd axes, and the most is %d", self->name,
                     field->name, count, NN_MAX_RANK);
    bool is_good = items && count <= NN_MAX_RANK;
    shape->rank = (int32_t)count;
    for (Py_ssize_t i = 0; is_good && i < count; i++)
        is_good = integer_from(self, field, PyTuple_GetItem(items, i), -highest - 1, highest,
                               &shape->sizes[i]);
    Py_XDECREF(items);
    return is_good;
}

static bool axes_from(passage *self, const c_field *field, nn_axes *axes, PyObject *given)
{
    nn_shape list = {.rank = -1};
    if (given != Py_None && !sizes_from(self, field, given, INT32_MAX, &list))
        return false;
    axes->count = list.rank;
    for (int32_t i = 0; i < list.rank; i++)
        axes->axes[i] = (int32_t)list.sizes[i];
    return true;
}

static bool address_from(passage *self, const c_field *field, void *place, PyObject *given)
{
    if (given != Py_None && !PyLong_Check(given))
        return refuse(self, field, "an address", given);
    *(void **)place = given == Py_None ? NULL : PyLong_AsVoidPtr(given);
    return !PyErr_Occurred();
}

// ---- Objects and callbacks ----------------------------------------------------------------------

static bool tensor_from(passage *self, const c_field *field, nn_tensor *handle, PyObject *given)
{
    *handle = NN_NO_TENSOR;
    if (!PyObject_TypeCheck(given, (PyTypeObject *)tensor_class))
        return given == Py_None || refuse(self, field, "a tensor", given);
    *handle = ((tensor *)given)->handle;
    note_home(self, ((tensor *)given)->home);
    return true;
}

static bool object_from(passage *self, const c_field *field, void **pointer, PyObject *given)
{
    *pointer = NULL;
    if ((PyObject *)Py_TYPE(given) != field->type->python)
        return given == Py_None || refuse(self, field, field->type->name, given);
    object *found = (object *)given;
    *pointer = found->pointer;
    if (found->type == context_type) {
        note_home(self, (context *)found);
        return true;
    }
    if (found->home)
        note_home(self, found->home);
    if (!self->first) {
        self->first = found;
        memcpy(self->counts, found->counts, sizeof self->counts);
    }
    return !self->keeps_objects || passage_keep(self, given);
}

// The C function behind one of this module's, if it has the callback's signature.
static c_function own_function(const c_type *callback, PyObject *given)
{
    if (!PyCFunction_Check(given) ||
        (c_function)PyCFunction_GetFunction(given) != (c_function)call_function)
        return NULL;
    const c_call *function = PyCapsule_GetPointer(PyCFunction_GetSelf(given), NULL);
    bool is_alike = function->frame.field_count == callback->field_count;
    for (int32_t i = 0; is_alike && i < callback->field_count; i++)
        is_alike = function->frame.fields[i].type == callback->fields[i].type &&
                   function->frame.fields[i].form == callback->fields[i].form;
    return is_alike ? function->address : NULL;
}

static bool callback_from(passage *self, const c_field *field, c_function *place, PyObject *given)
{
    bool is_release = field->type == release_function_type;
    if ((given == Py_None && !is_release) || PyLong_Check(given))
        return address_from(self, field, (void *)place, given);
    if ((*place = own_function(field->type, given)))
        return true;
    if (!field->function || (given != Py_None && !PyCallable_Check(given)))
        return refuse(self, field, field->function ? "a function" : "an op of nngrad.raw", given);
    if (!self->made && !(self->made = object_create(NULL, NULL)))
        return false;
    if (!self->made->callbacks && !(self->made->callbacks = PyDict_New()))
        return false;
    *place = field->function;
    PyObject *key = kept(self, PyLong_FromVoidPtr((void *)field->function));
    return key && PyDict_SetItem(self->made->callbacks, key, given) == 0;
}

// ---- Structs and arrays -------------------------------------------------------------------------

// Options with several sets of defaults must be given whole.
static bool check_whole(passage *self, const c_field *field, PyObject *given)
{
    if (field->function || !strstr(field->type->name, "_options") ||
        PyDict_Size(given) >= PyDict_Size(field->type->python))
        return true;
    PyErr_Format(PyExc_ValueError, "%s: start `%s` from the result of an init function", self->name,
                 field->name);
    return false;
}

static bool struct_from(passage *self, const c_field *field, char *base, PyObject *given)
{
    const c_type *type = field->type;
    if (given != Py_None && !PyDict_Check(given))
        return refuse(self, field, "a dict", given);
    if (field->function)
        ((void (*)(void *, size_t))field->function)(base, type->size);
    int64_t lengths[MOST_FIELDS];
    memset(lengths, -1, (size_t)type->field_count * sizeof *lengths);
    PyObject *key, *value;
    for (Py_ssize_t at = 0; given != Py_None && PyDict_Next(given, &at, &key, &value);) {
        PyObject *found = PyDict_GetItem(type->python, key);
        if (!found) {
            PyErr_Format(PyExc_TypeError, "%s: there is no option %R, only %R", self->name, key,
                         kept(self, PyDict_Keys(type->python)));
            return false;
        }
        long index = PyLong_AsLong(found);
        if (!field_from_python(self, &type->fields[index], base, value, &lengths[index]))
            return false;
    }
    return (given == Py_None || check_whole(self, field, given)) &&
           complete_fields(self, type, base, lengths);
}

bool value_from_python(passage *self, const c_field *field, void *place, PyObject *given)
{
    int64_t unused;
    int truth;
    switch (field->type->kind) {
    case TENSOR:
        return tensor_from(self, field, place, given);
    case BOOL:
        *(bool *)place = (truth = PyObject_IsTrue(given)) > 0;
        return truth >= 0;
    case CHARACTER:
        return character_from(self, field, place, given);
    case SIGNED:
    case UNSIGNED:
        return whole_number_from(self, field, place, given);
    case REAL:
        return real_from(self, field, place, given);
    case TEXT:
        return text_from(self, field, place, given, &unused);
    case ADDRESS:
        return address_from(self, field, place, given);
    case SHAPE:
        return sizes_from(self, field, given, INT64_MAX, place);
    case AXES:
        return axes_from(self, field, place, given);
    case STRUCT:
        return struct_from(self, field, place, given);
    case OBJECT:
        return object_from(self, field, place, given);
    case CALLBACK:
        return callback_from(self, field, place, given);
    case VOID:
        break;
    }
    return refuse(self, field, "a buffer", given);
}

// An inline array takes one number for all of its elements, or its first few.
static bool array_from(passage *self, const c_field *field, char *place, PyObject *given,
                       int64_t *length)
{
    bool is_inline = field->form == INLINE;
    bool is_list = PySequence_Check(given) && !PyUnicode_Check(given) &&
                   !PyObject_TypeCheck(given, (PyTypeObject *)tensor_class);
    if (!is_list && !is_inline)
        return refuse(self, field, "a list", given);
    PyObject *items = is_list ? kept(self, PySequence_Tuple(given)) : given;
    if (!items)
        return false;
    *length = is_list ? PyTuple_Size(items) : field->extent;
    if (is_inline && *length > field->extent) {
        PyErr_Format(PyExc_ValueError, "%s: `%s` has %lld elements, and the most is %d", self->name,
                     field->name, (long long)*length, field->extent);
        return false;
    }
    size_t size = field->type->size;
    char *array = is_inline ? place : (*(char **)place = passage_allocate(self, *length * size));
    for (int64_t i = 0; array && i < *length; i++)
        if (!value_from_python(self, field, array + i * size,
                               is_list ? PyTuple_GetItem(items, i) : given))
            return false;
    return array != NULL;
}

static bool suits(const c_type *type, const Py_buffer *view)
{
    static const char *const formats[] = {
        [BOOL] = "?", [CHARACTER] = "cbB", [SIGNED] = "ilqn", [UNSIGNED] = "ILQN", [REAL] = "fd"};
    const char *format = view->format + strspn(view->format, "@=<");
    return type->kind == VOID || (type->kind <= REAL && (size_t)view->itemsize == type->size &&
                                  strchr(formats[type->kind], *format));
}

// The memoryview keeps the buffer where it is.
static bool memory_from(passage *self, const c_field *field, void **place, PyObject *given,
                        int64_t *length)
{
    PyObject *holder = kept(self, PyMemoryView_FromObject(given));
    int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (field->is_written ? PyBUF_WRITABLE : 0);
    Py_buffer view;
    if (!holder || PyObject_GetBuffer(holder, &view, flags) != 0)
        return false;
    *place = view.buf;
    *length = view.len / (Py_ssize_t)field->type->size;
    if (!suits(field->type, &view))
        PyErr_Format(PyExc_TypeError, "%s: `%s` must hold %s, not the format \"%s\"", self->name,
                     field->name, field->type->name, view.format);
    PyBuffer_Release(&view);
    return !PyErr_Occurred();
}

static bool has_user(const c_type *type)
{
    for (int32_t i = 0; i < type->field_count; i++)
        if (type->fields[i].role == USER)
            return true;
    return false;
}

bool field_from_python(passage *self, const c_field *field, char *base, PyObject *given,
                       int64_t *length)
{
    void *place = base + field->offset;
    *length = -1;
    if (field->form == VALUE)
        return field->type->kind == TEXT ? text_from(self, field, place, given, length)
                                         : value_from_python(self, field, place, given);
    if (field->form != INLINE && given == Py_None && !(field->function && has_user(field->type)))
        return address_from(self, field, place, given);
    if (field->form == POINTER) {
        void *value = *(void **)place = passage_allocate(self, field->type->size);
        return value && value_from_python(self, field, value, given);
    }
    if (field->form == MEMORY && PyLong_Check(given))
        return address_from(self, field, place, given);
    if (field->form == MEMORY && (field->is_written || PyObject_CheckBuffer(given)))
        return memory_from(self, field, place, given, length);
    return array_from(self, field, place, given, length);
}
