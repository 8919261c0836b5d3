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

static void destroy(const remains *dead)
{
    if (!dead->type && nn_is_valid(dead->handle)) // it may have ended with its scope
        nn_release(dead->handle);
    else if (dead->type == layer_type)
        nn_layer_release(dead->pointer);
    else if (dead->type && dead->type->destroy)
        ((void (*)(void *))dead->type->destroy)(dead->pointer);
    Py_XDECREF(dead->kept);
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

// Inside a callback, tensors may go, but not objects that the call around it might be using.
void context_leave(context *home)
{
    while (home->dead_count > 0 && (home->depth == 1 || !home->dead[home->dead_count - 1].type)) {
        remains dead = home->dead[--home->dead_count];
        destroy(&dead);
    }
    home->depth--;
    pthread_mutex_unlock(&home->lock);
}

// If memory is short, the remains last as long as their context.
static void destroy_later(context *home, const remains *dead)
{
    if (home->dead_count == home->dead_room) {
        size_t room = 2 * home->dead_room + 16;
        remains *grown = PyMem_Realloc(home->dead, room * sizeof *grown);
        if (!grown)
            return;
        home->dead = grown;
        home->dead_room = room;
    }
    home->dead[home->dead_count++] = *dead;
}

static void dispose(context *home, const remains *dead)
{
    if (!home) {
        destroy(dead);
    } else if (home->depth > 0) {
        destroy_later(home, dead);
    } else {
        context_enter(home);
        destroy(dead);
        context_leave(home);
    }
}

// ---- Tensors ------------------------------------------------------------------------------------

PyObject *tensor_create(context *home, nn_tensor handle)
{
    tensor *self = (tensor *)PyType_GenericAlloc((PyTypeObject *)home->tensor_class, 0);
    if (!self) {
        dispose(home, &(remains){.handle = handle});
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
    dispose(home, &(remains){.handle = self->handle});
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

static void object_free(PyObject *raw)
{
    object *self = (object *)raw;
    PyObject_GC_UnTrack(raw);
    if (self->pointer && (self->is_owner || self->type == layer_type))
        dispose(self->home, &(remains){self->type, self->pointer, self->kept, NN_NO_TENSOR});
    else
        Py_XDECREF(self->kept);
    if (self->type == context_type) {
        context *ended = (context *)self;
        pthread_mutex_destroy(&ended->lock);
        PyMem_Free(ended->dead);
        Py_XDECREF(ended->tensor_class);
        Py_XDECREF(ended->exception);
    }
    Py_XDECREF(self->callbacks);
    if (self->type)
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
