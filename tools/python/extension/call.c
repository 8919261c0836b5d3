// A call from Python into the library.
#include "binding.h"

static bool read_arguments(passage *self, const c_type *type, char *frame,
                           PyObject *const *arguments, Py_ssize_t count)
{
    int64_t lengths[MOST_FIELDS];
    Py_ssize_t taken = 0;
    bool is_plain = true;
    for (int32_t i = 0; i < type->field_count; i++) {
        const c_field *field = &type->fields[i];
        lengths[i] = -1;
        is_plain &= field->form == VALUE && field->role <= RESULT && !field->remembered_as;
        if (field->role != GIVEN)
            continue;
        if (taken >= count && field->form != POINTER) { // options may be left off the end
            PyErr_Format(PyExc_TypeError, "%s: `%s` is missing", type->name, field->name);
            return false;
        }
        PyObject *given = taken < count ? arguments[taken] : Py_None;
        taken++;
        if (!field_from_python(self, field, frame, given, &lengths[i]))
            return false;
    }
    if (count > taken) {
        PyErr_Format(PyExc_TypeError, "%s takes %zd arguments, not %zd", type->name, taken, count);
        return false;
    }
    return is_plain || complete_fields(self, type, frame, lengths);
}

// With no context, the library would have nowhere to say that the call failed.
static bool can_report(const passage *self, const c_call *function, const c_field *result)
{
    if (self->homes[0] || (!function->has_status && result->type->kind != TENSOR))
        return true;
    PyErr_Format(PyExc_ValueError, "%s needs a tensor or an object, and got none", self->name);
    return false;
}

// ---- Lifetimes ----------------------------------------------------------------------------------

static bool takes_release_function(const c_type *type)
{
    for (int32_t i = 0; i < type->field_count; i++)
        if (type->fields[i].type == release_function_type)
            return true;
    return false;
}

static bool keep_in(object *keeper, PyObject *item)
{
    if (!keeper->kept)
        keeper->kept = PyList_New(0);
    return keeper->kept && PyList_Append(keeper->kept, item) == 0;
}

// Whether Python's half of such an object decides when it ends.
static bool ends_with_its_references(const c_type *type)
{
    return type->kind == OBJECT && type->destroy && type != layer_type;
}

// Callbacks last as long as the object that the call makes. Those of a call that only sets them,
// and of an object that can outlive its Python half, last as long as the context.
static bool arrange_lifetimes(passage *self, const c_call *function, const c_field *result)
{
    if (function->stores && self->first && !keep_in(self->first, self->kept))
        return false;
    object *user = self->made;
    if (!user)
        return true;
    memcpy(user->counts, self->counts, sizeof user->counts);
    user->home = self->homes[0];
    if (user->type) {
        Py_XINCREF((PyObject *)user->home);
        return true;
    }
    if (takes_release_function(&function->frame)) {
        user->kept = Py_XNewRef(self->kept);
        Py_INCREF((PyObject *)user); // until the library calls that function
        return true;
    }
    bool only_sets = result->type->kind == VOID && !function->has_status;
    bool outlive_call = user->callbacks && (only_sets || result->type->kind == OBJECT);
    return !outlive_call || !user->home || keep_in(&user->home->self, &user->base);
}

// ---- Running ------------------------------------------------------------------------------------

static void raise_error(nn_context *nn)
{
    const char *text = nn_error_message(nn);
    PyObject *message = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
    PyObject *errors = message ? PyImport_ImportModule("nngrad.errors") : NULL;
    PyObject *error =
        errors ? PyObject_CallMethod(errors, "error_for", "iO", nn_error_code(nn), message) : NULL;
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(errors);
    Py_XDECREF(message);
}

// Turns the context's failure, if it has one, into an exception, and clears it.
static bool succeeded(context *home)
{
    if (!home || (!nn_failed(home->self.pointer) && !home->exception))
        return true;
    if (home->exception)
        PyErr_SetObject((PyObject *)Py_TYPE(home->exception), home->exception);
    else if (!PyErr_Occurred() && PyErr_CheckSignals() == 0)
        raise_error(home->self.pointer);
    Py_CLEAR(home->exception);
    nn_clear_error(home->self.pointer);
    return false;
}

static void invoke_and_wait(const c_call *function, context *home, void *frame)
{
    bool is_watched = home && watch_for_ctrl_c(home->self.pointer);
    PyThreadState *thread = PyEval_SaveThread();
    function->invoke(frame);
    PyEval_RestoreThread(thread);
    if (is_watched && stop_watching())
        nn_withdraw_interrupt(home->self.pointer);
}

// The result, if there is one, and then what came back through parameters: as a tuple if several.
static PyObject *collect(passage *self, const c_type *type, const char *frame)
{
    const c_field *result = &type->fields[type->field_count - 1];
    PyObject *values[MOST_FIELDS];
    int32_t count = 0;
    if (result->type->kind != VOID || result->form != VALUE)
        values[count++] = field_to_python(self, type, result, frame);
    for (const c_field *field = type->fields; field < result; field++)
        if (field->role == RETURNED && (count == 0 || values[count - 1]))
            values[count++] = field_to_python(self, type, field, frame);
    if (count <= 1)
        return count ? values[0] : Py_NewRef(Py_None);
    PyObject *tuple = values[count - 1] ? PyTuple_New(count) : NULL;
    for (int32_t i = 0; i < count; i++) {
        if (tuple)
            PyTuple_SetItem(tuple, i, values[i]);
        else
            Py_XDECREF(values[i]);
    }
    return tuple;
}

static PyObject *run(passage *self, const c_call *function, void *frame)
{
    // Two contexts are always entered in the same order, so that no two threads wait for each
    // other.
    bool is_swapped = self->homes[1] && self->homes[1] < self->homes[0];
    int32_t count = function->is_thread_safe ? 0 : !!self->homes[0] + !!self->homes[1];
    for (int32_t i = 0; i < count; i++)
        context_enter(self->homes[i ^ is_swapped]);
    if (function->waits)
        invoke_and_wait(function, self->homes[0], frame);
    else
        function->invoke(frame);
    bool is_good = true;
    for (int32_t i = 0; i < count; i++)
        is_good &= succeeded(self->homes[i]);
    PyObject *answer = is_good ? collect(self, &function->frame, frame) : NULL;
    if (answer && count == 0 && Py_TYPE(answer) == (PyTypeObject *)context_type->python &&
        !succeeded((context *)answer))
        Py_CLEAR(answer);
    for (int32_t i = 0; i < count; i++)
        context_leave(self->homes[i]);
    return answer;
}

PyObject *call_function(PyObject *capsule, PyObject *const *arguments, Py_ssize_t count)
{
    const c_call *function = PyCapsule_GetPointer(capsule, NULL);
    const c_type *type = &function->frame;
    const c_field *result = &type->fields[type->field_count - 1];
    bool makes_object = result->type->kind == OBJECT;
    passage self;
    passage_begin(&self, type->name);
    self.borrows = function->borrows;
    self.keeps_objects = makes_object || function->stores;
    char *frame = passage_allocate(&self, type->size);
    PyObject *answer = NULL;
    if (frame &&
        (!ends_with_its_references(result->type) ||
         (self.made = object_create(result->type, NULL))) &&
        read_arguments(&self, type, frame, arguments, count) &&
        can_report(&self, function, result) && arrange_lifetimes(&self, function, result))
        answer = run(&self, function, frame);
    passage_end(&self);
    return answer;
}
