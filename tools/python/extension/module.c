// Makes the module from the tables.
#include "binding.h"

static PyObject *set_tensor_class(PyObject *module, PyObject *arguments)
{
    (void)module;
    context *home;
    PyObject *class;
    if (!PyArg_ParseTuple(arguments, "O!O!", context_type->python, &home, &PyType_Type, &class))
        return NULL;
    if (!PyType_IsSubtype((PyTypeObject *)class, (PyTypeObject *)tensor_class))
        return PyErr_Format(PyExc_TypeError, "%R is no subclass of Tensor", class);
    PyObject *earlier = home->tensor_class;
    home->tensor_class = Py_NewRef(class);
    Py_DECREF(earlier);
    return Py_NewRef(Py_None);
}

// Plugins log from their own threads too, which must not have to wait for the GIL.
static void log_to_stderr(void *user, nn_log_level level, const char *message)
{
    (void)user;
    fprintf(stderr, "%s%s\n", level == NN_LOG_WARNING ? "nngrad: " : "", message);
}

// Takes over `value`, which may be NULL.
static bool set_item(PyObject *dict, const char *name, PyObject *value)
{
    bool is_set = value && PyDict_SetItemString(dict, name, value) == 0;
    Py_XDECREF(value);
    return is_set;
}

static bool index_fields(c_type *type)
{
    if (type->field_count > MOST_FIELDS)
        return PyErr_Format(PyExc_ImportError, "%s has too many fields", type->name) != NULL;
    bool is_good = (type->python = PyDict_New()) != NULL;
    for (int32_t i = 0; is_good && i < type->field_count; i++)
        if (type->fields[i].role < LENGTH)
            is_good = set_item(type->python, type->fields[i].name, PyLong_FromLong(i));
    return is_good;
}

static PyObject *python_function(c_call *function)
{
    function->method = (PyMethodDef){function->frame.name, (PyCFunction)(c_function)call_function,
                                     METH_FASTCALL, function->help};
    PyObject *capsule = PyCapsule_New(function, NULL, NULL);
    PyObject *made = capsule ? PyCFunction_New(&function->method, capsule) : NULL;
    Py_XDECREF(capsule);
    return made;
}

static bool fill(PyObject *module)
{
    PyObject *names = PyModule_GetDict(module);
    bool is_good = add_classes(module) &&
                   set_item(names, "log_to_stderr", PyLong_FromVoidPtr((void *)log_to_stderr));
    for (c_type *const *type = all_types; is_good && *type; type++)
        is_good = (*type)->kind != STRUCT || index_fields(*type);
    for (const c_constant *constant = all_constants; is_good && constant->name; constant++)
        is_good = set_item(names, constant->name, PyLong_FromLong(constant->value));
    for (c_call *function = all_functions; is_good && function->invoke; function++)
        is_good = set_item(names, function->frame.name, python_function(function));
    return is_good;
}

PyMODINIT_FUNC PyInit_raw(void)
{
    static PyMethodDef methods[] = {
        {"set_tensor_class", set_tensor_class, METH_VARARGS,
         "Makes the context's new tensors instances of this subclass of Tensor."},
        {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "nngrad.raw",
                                     .m_doc = "Every function of the C API, under its own name.",
                                     .m_size = -1, .m_methods = methods};
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill(module))
        Py_CLEAR(module);
    return module;
}
