# The message structs are generated from the onnx.proto that the system has.
pkg_check_modules(PROTOBUF_C IMPORTED_TARGET libprotobuf-c)
find_program(PROTOC_C protoc-c)
find_file(ONNX_PROTO onnx/onnx.proto)
if(PROTOBUF_C_FOUND AND PROTOC_C AND ONNX_PROTO)
  set(NN_HAVE_ONNX TRUE)
endif()
nn_optional_part(ONNX NN_HAVE_ONNX "libprotobuf-c-dev, protobuf-c-compiler and libonnx-dev")
if(NOT NN_HAVE_ONNX)
  target_sources(nngrad-io PRIVATE onnx/absent.c)
  set_source_files_properties(onnx/absent.c PROPERTIES COMPILE_OPTIONS -Wno-unused-parameter)
  return()
endif()

# At configure time, so that linters find the header too.
set(generated ${PROJECT_BINARY_DIR}/generated)
get_filename_component(proto_folder ${ONNX_PROTO} DIRECTORY)
if(${ONNX_PROTO} IS_NEWER_THAN ${generated}/onnx.pb-c.h)
  file(MAKE_DIRECTORY ${generated})
  execute_process(COMMAND ${PROTOC_C} --c_out=${generated} -I${proto_folder} ${ONNX_PROTO}
                  COMMAND_ERROR_IS_FATAL ANY)
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ONNX_PROTO})

file(GLOB sources CONFIGURE_DEPENDS onnx/*.c onnx/*/*.c)
list(FILTER sources EXCLUDE REGEX "absent\\.c$")
target_sources(nngrad-io PRIVATE ${sources} ${generated}/onnx.pb-c.c)
target_include_directories(nngrad-io SYSTEM PRIVATE ${generated})
target_link_libraries(nngrad-io PRIVATE PkgConfig::PROTOBUF_C)
