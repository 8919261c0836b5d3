// A call from the library back into Python.
#include "binding.h"

// The callback's parameters, less those that it fills.
static PyObject *gather(passage *self, const c_type *type, const char *frame)
{
    PyObject *list = PyList_New(0);
    for (const c_field *field = type->fields; list && field->role != RESULT; field++) {
        if (field->role != GIVEN && !(field->role == RETURNED && field->is_written))
            continue;
        PyObject *value = field_to_python(self, type, field, frame);
        if (!value || PyList_Append(list, value) != 0)
            Py_CLEAR(list);
        Py_XDECREF(value);
    }
    PyObject *tuple = list ? PyList_AsTuple(list) : NULL;
    Py_XDECREF(list);
    return tuple;
}

// Python's handle dies with its tensor, so the library gets one of its own.
static bool hand_over(passage *self, const c_field *field, void *place, PyObject *given)
{
    if (!value_from_python(self, field, place, given))
        return false;
    nn_tensor *handle = place;
    if (field->type->kind == TENSOR && nn_is_valid(*handle) && !nn_is_variable(*handle))
        *handle = nn_share(*handle);
    return true;
}

// None stands for no tensor, and a lone tensor for a list of one.
static bool fill_list(passage *self, const c_field *field, char *list, int64_t length,
                      PyObject *answer)
{
    bool is_lone = PyObject_TypeCheck(answer, (PyTypeObject *)tensor_class);
    PyObject *items = answer == Py_None ? PyTuple_New(0)
                      : is_lone         ? PyTuple_Pack(1, answer)
                                        : PySequence_Tuple(answer);
    if (items && PyTuple_Size(items) != length)
        PyErr_Format(PyExc_ValueError, "the function must return %lld %s, not %zd",
                     (long long)length, field->name, PyTuple_Size(items));
    for (int64_t i = 0; i < length && !PyErr_Occurred(); i++)
        hand_over(self, field, list + i * field->type->size, PyTuple_GetItem(items, i));
    Py_XDECREF(items);
    return !PyErr_Occurred();
}

// A function that returns nothing where a bool is wanted means "go on".
static bool scatter(passage *self, const c_type *type, char *frame, PyObject *answer)
{
    const c_field *field = type->fields;
    while (field->role != RETURNED && field->role != RESULT)
        field++;
    char *place = frame + field->offset;
    if (field->form == LIST)
        return fill_list(self, field, *(char **)place, stated_length(self, type, field, frame),
                         answer);
    if (field->type->kind == BOOL && answer == Py_None)
        answer = Py_True;
    return field->type->kind == VOID ||
           hand_over(self, field, field->form == POINTER ? *(char **)place : place, answer);
}

// Fails the context, so that the library stops, and saves the exception for the call around.
static void save_exception(context *home)
{
    if (!home || home->exception) {
        PyErr_WriteUnraisable(NULL);
        return;
    }
    PyObject *class, *traceback;
    PyErr_Fetch(&class, &home->exception, &traceback);
    PyErr_NormalizeException(&class, &home->exception, &traceback);
    if (traceback)
        PyException_SetTraceback(home->exception, traceback);
    Py_XDECREF(class);
    Py_XDECREF(traceback);
    nn_fail(home->self.pointer, NN_ERROR_STATE, "a Python function raised an exception");
}

static void call_python(const c_type *type, object *user, PyObject *function, void *frame)
{
    context *home = user->type == context_type ? (context *)user : user->home;
    if (home && home->exception)
        return;
    passage self;
    passage_begin(&self, type->name);
    self.homes[0] = home;
    self.borrows = true;
    memcpy(self.counts, user->counts, sizeof self.counts);
    PyObject *arguments = gather(&self, type, frame);
    PyObject *answer = arguments ? PyObject_CallObject(function, arguments) : NULL;
    if (!answer || !scatter(&self, type, frame, answer))
        save_exception(home);
    Py_XDECREF(answer);
    Py_XDECREF(arguments);
    passage_end(&self);
}

void call_back(const c_type *type, c_function trampoline, void *user, void *frame)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *class, *unwinding, *traceback; // an object may be freed while an exception passes
    PyErr_Fetch(&class, &unwinding, &traceback);
    object *holder = user;
    PyObject *key = PyLong_FromVoidPtr((void *)trampoline);
    PyObject *function = key ? Py_XNewRef(PyDict_GetItem(holder->callbacks, key)) : NULL;
    if (function && function != Py_None)
        call_python(type, holder, function, frame);
    Py_XDECREF(function);
    Py_XDECREF(key);
    if (type == release_function_type)
        Py_DECREF(holder);
    PyErr_Restore(class, unwinding, traceback);
    PyGILState_Release(state);
}
