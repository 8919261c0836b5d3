# 2.5 has HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING.
pkg_check_modules(HWLOC IMPORTED_TARGET hwloc>=2.5)
pkg_check_modules(SLEEF IMPORTED_TARGET sleef)
if(HWLOC_FOUND AND SLEEF_FOUND)
  set(found TRUE)
else()
  set(found FALSE)
endif()
nn_optional_part(cpu-plugin ${found} "libhwloc-dev 2.5 or later, and libsleef-dev")
if(NOT found)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c kernels/*.c)
nn_add_plugin(cpu ${sources} units/unit.c units/emulated.c)
target_include_directories(nngrad-cpu PRIVATE .)
target_link_libraries(nngrad-cpu PRIVATE PkgConfig::HWLOC PkgConfig::SLEEF Threads::Threads m)
# Tiles hold whichever type a program puts in them.
target_compile_options(nngrad-cpu PRIVATE -fno-strict-aliasing -fopenmp-simd)

file(GLOB vector_sources CONFIGURE_DEPENDS simd/*.c vector_kernels/*.c)

# Compiles those for one instruction set, at both widths. isa.c chooses among them at run time.
function(add_instruction_set isa)
  foreach(bits 32 64)
    set(target cpu-${isa}-${bits})
    add_library(${target} OBJECT ${vector_sources})
    target_include_directories(${target} PRIVATE . ${PROJECT_SOURCE_DIR}/core/include)
    target_compile_definitions(${target} PRIVATE ISA=${isa} ISA_${isa} BITS=${bits})
    target_compile_options(${target} PRIVATE ${ARGN} -ffp-contract=fast -fopenmp-simd
                           -fno-math-errno -fno-trapping-math -fno-strict-aliasing)
    target_link_libraries(${target} PRIVATE PkgConfig::SLEEF)
    target_link_libraries(nngrad-cpu PRIVATE ${target})
  endforeach()
  target_compile_definitions(nngrad-cpu PRIVATE HAVE_${isa})
endfunction()

# Adds the matrix units of a family of processors, if the compiler and its assembler know them.
include(CheckCSourceCompiles)
function(add_matrix_units family instruction)
  set(CMAKE_REQUIRED_FLAGS ${ARGN})
  check_c_source_compiles("int main(void) { __asm__(\"${instruction}\"); }" NN_HAVE_${family}_UNITS)
  if(NN_HAVE_${family}_UNITS)
    target_sources(nngrad-cpu PRIVATE units/${family}.c)
    set_source_files_properties(units/${family}.c PROPERTIES COMPILE_OPTIONS "${ARGN}")
    target_compile_definitions(nngrad-cpu PRIVATE HAVE_${family}_units)
  endif()
endfunction()

add_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  add_instruction_set(avx2 -mavx2 -mfma)
  add_instruction_set(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma
                      -mprefer-vector-width=512)
  add_matrix_units(x86 "tilerelease")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  add_instruction_set(neon)
  add_matrix_units(arm "bfmmla v0.4s, v1.8h, v2.8h" -march=armv8.2-a+bf16)
endif()
