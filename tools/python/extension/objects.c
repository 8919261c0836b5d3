// Python's tensors, contexts and other objects, which free their C halves when they die.
#include "binding.h"

PyObject *object_class, *tensor_class;

static void free_instance(PyObject *self)
{
    PyTypeObject *class = Py_TYPE(self);
    ((freefunc)PyType_GetSlot(class, Py_tp_free))(self);
    Py_DECREF(class);
}

// ---- Sharing a context --------------------------------------------------------------------------

// A handle may have ended with its scope.
static void release_handle(nn_tensor handle)
{
    if (nn_is_valid(handle))
        nn_release(handle);
}

void context_enter(context *home)
{
    if (pthread_mutex_trylock(&home->lock) != 0) {
        PyThreadState *thread = PyEval_SaveThread();
        pthread_mutex_lock(&home->lock);
        PyEval_RestoreThread(thread);
    }
    home->depth++;
}

void context_leave(context *home)
{
    while (home->dead_count > 0)
        release_handle(home->dead[--home->dead_count]);
    home->depth--;
    pthread_mutex_unlock(&home->lock);
}

// If memory is short, the handle lasts as long as its context.
static void release_later(context *home, nn_tensor handle)
{
    if (home->dead_count == home->dead_room) {
        size_t room = 2 * home->dead_room + 16;
        nn_tensor *grown = PyMem_Realloc(home->dead, room * sizeof *grown);
        if (!grown)
            return;
        home->dead = grown;
        home->dead_room = room;
    }
    home->dead[home->dead_count++] = handle;
}

// ---- Tensors ------------------------------------------------------------------------------------

PyObject *tensor_create(context *home, nn_tensor handle)
{
    tensor *self = (tensor *)PyType_GenericAlloc((PyTypeObject *)home->tensor_class, 0);
    if (!self) {
        release_handle(handle);
        return NULL;
    }
    self->handle = handle;
    self->home = (context *)Py_NewRef((PyObject *)home);
    return &self->base;
}

static void tensor_free(PyObject *raw)
{
    tensor *self = (tensor *)raw;
    context *home = self->home;
    if (home->depth > 0) {
        release_later(home, self->handle);
    } else {
        context_enter(home);
        release_handle(self->handle);
        context_leave(home);
    }
    free_instance(raw);
    Py_DECREF(home);
}

static PyObject *tensor_context(PyObject *self, void *unused)
{
    (void)unused;
    return Py_NewRef((PyObject *)((tensor *)self)->home);
}

// ---- Other objects ------------------------------------------------------------------------------

object *object_create(const c_type *type, context *home)
{
    PyObject *class = type ? type->python : object_class;
    object *self = (object *)PyType_GenericAlloc((PyTypeObject *)class, 0);
    if (!self)
        return NULL;
    self->type = type;
    self->home = (context *)Py_XNewRef((PyObject *)home);
    if (type == context_type) {
        context *made = (context *)self;
        pthread_mutexattr_t recursive;
        pthread_mutexattr_init(&recursive);
        pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
        pthread_mutex_init(&made->lock, &recursive);
        made->tensor_class = Py_NewRef(tensor_class);
    }
    return self;
}

static void destroy_pointer(object *self)
{
    if (self->home)
        context_enter(self->home);
    if (self->type == layer_type)
        nn_layer_release(self->pointer);
    else if (self->is_owner && self->type->destroy)
        ((void (*)(void *))self->type->destroy)(self->pointer);
    if (self->home)
        context_leave(self->home);
}

static void object_free(PyObject *raw)
{
    object *self = (object *)raw;
    PyObject_GC_UnTrack(raw);
    if (self->pointer)
        destroy_pointer(self);
    if (self->type == context_type) {
        context *ended = (context *)self;
        pthread_mutex_destroy(&ended->lock);
        PyMem_Free(ended->dead);
        Py_XDECREF(ended->tensor_class);
        Py_XDECREF(ended->exception);
    }
    Py_XDECREF(self->callbacks);
    Py_XDECREF(self->kept);
    Py_XDECREF((PyObject *)self->home);
    free_instance(raw);
}

// A callback often leads back to its object, and clearing the dict breaks that cycle. The collector
// is not shown what is kept, since it would free that before the object that needs it.
static int object_traverse(PyObject *raw, visitproc visit, void *arg)
{
    Py_VISIT(((object *)raw)->callbacks);
    Py_VISIT(Py_TYPE(raw));
    return 0;
}

static PyObject *object_address(PyObject *self, void *unused)
{
    (void)unused;
    return PyLong_FromVoidPtr(((object *)self)->pointer);
}

// ---- Classes ------------------------------------------------------------------------------------

static PyObject *add_class(PyObject *module, const char *name, size_t size, unsigned flags,
                           PyType_Slot *slots, PyObject *base)
{
    flags |= Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION;
    PyType_Spec specification = {name, (int)size, 0, flags, slots};
    PyObject *class = PyType_FromSpecWithBases(&specification, base);
    return class && PyModule_AddType(module, (PyTypeObject *)class) == 0 ? class : NULL;
}

bool add_classes(PyObject *module)
{
    static PyGetSetDef tensor_properties[] = {{.name = "_context", .get = tensor_context}, {0}};
    static PyGetSetDef object_properties[] = {{.name = "address", .get = object_address}, {0}};
    PyType_Slot tensor_slots[] = {
        {Py_tp_dealloc, tensor_free}, {Py_tp_getset, tensor_properties}, {0}};
    PyType_Slot object_slots[] = {{Py_tp_dealloc, object_free},
                                  {Py_tp_traverse, object_traverse},
                                  {Py_tp_getset, object_properties},
                                  {0}};
    tensor_class = add_class(module, "nngrad.raw.Tensor", sizeof(tensor), 0, tensor_slots, NULL);
    object_class = add_class(module, "nngrad.raw.Object", sizeof(object), Py_TPFLAGS_HAVE_GC,
                             object_slots, NULL);
    for (c_type *const *type = all_types; *type && !PyErr_Occurred(); type++)
        if ((*type)->kind == OBJECT)
            (*type)->python = add_class(module, (*type)->name,
                                        *type == context_type ? sizeof(context) : sizeof(object),
                                        Py_TPFLAGS_HAVE_GC, object_slots, object_class);
    return !PyErr_Occurred();
}
