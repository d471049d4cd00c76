/* Where Python allocates a tensor. Only functions of the stable ABI are used, so Python's headers are not needed. */
#include <search.h>
#include <stdio.h>
#include <string.h>

#define FRAMES 3
typedef struct Object Object;
int Py_IsInitialized(void), PyGILState_Ensure(void), PyFrame_GetLineNumber(Object *);
void *PyGILState_GetThisThreadState(void), PyGILState_Release(int), Py_IncRef(Object *), Py_DecRef(Object *);
Object *PyEval_GetFrame(void), *PyFrame_GetBack(Object *), *PyFrame_GetCode(Object *);
Object *PyObject_GetAttrString(Object *, const char *), *PyUnicode_EncodeFSDefault(Object *);
const char *PyBytes_AsString(Object *);

const char *kernlane_torch_folder;

/* Sites are never freed, so findings can point to them. */
static const char *kept(const char *text) {
  static void *known;
  const char **found = tfind(text, &known, (__compar_fn_t)strcmp);
  return *(found ? found : (const char **)tsearch(strdup(text), &known, (__compar_fn_t)strcmp));
}

static bool starts_with(const char *text, const char *start) { return strncmp(text, start, strlen(start)) == 0; }

static bool describe(Object *frame, char *text, size_t room) {
  Object *code = PyFrame_GetCode(frame), *name = PyObject_GetAttrString(code, "co_filename");
  Object *encoded = name ? PyUnicode_EncodeFSDefault(name) : NULL;
  const char *file = encoded ? PyBytes_AsString(encoded) : "?";
  const bool matters = !starts_with(file, "<frozen") && !starts_with(file, kernlane_torch_folder);
  if (matters) snprintf(text, room, "%s:%d\n", file, PyFrame_GetLineNumber(frame));
  Py_DecRef(encoded);
  Py_DecRef(name);
  Py_DecRef(code);
  return matters;
}

/* The innermost frames outside torch, a line each. It takes the GIL, as torch's own memory history does. */
const char *python_site(void) {
  static const char *const unknown = "";
  if (!Py_IsInitialized() || !PyGILState_GetThisThreadState()) return unknown;
  char text[FRAMES * 1024] = "";
  const int state = PyGILState_Ensure();
  Object *frame = PyEval_GetFrame();
  Py_IncRef(frame);
  for (int frames = 0; frame && frames < FRAMES;) {
    frames += describe(frame, text + strlen(text), sizeof text / FRAMES);
    Object *caller = PyFrame_GetBack(frame);
    Py_DecRef(frame);
    frame = caller;
  }
  Py_DecRef(frame);
  const char *site = kept(text);
  PyGILState_Release(state);
  return site;
}
