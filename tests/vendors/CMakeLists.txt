# Other vendors' GPUs, without the cards.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
nn_test(vendors_old_hwloc cpu ${CMAKE_CURRENT_SOURCE_DIR}/old-hwloc.sh)
if(NOT TARGET nngrad-opencl OR NOT TARGET nngrad-vulkan)
  return()
endif()

# What tests/slow/vendor-compilers needs.
foreach(api opencl vulkan)
  add_library(vendors_dry_${api} MODULE dry.c ${PROJECT_BINARY_DIR}/plugins/${api}/sources.c
    $<FILTER:$<TARGET_OBJECTS:nngrad-gpu>,EXCLUDE,/runtime/>)
  target_include_directories(vendors_dry_${api} PRIVATE ${PROJECT_BINARY_DIR}/plugins/${api}
    $<TARGET_PROPERTY:nngrad-gpu,INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_options(vendors_dry_${api} PRIVATE -Wno-unused-parameter)
  target_link_libraries(vendors_dry_${api} PRIVATE m PkgConfig::XXHASH)
endforeach()
target_sources(vendors_dry_opencl PRIVATE $<FILTER:$<TARGET_OBJECTS:nngrad-opencl>,INCLUDE,/hopper/>)
target_include_directories(vendors_dry_opencl PRIVATE ${PROJECT_SOURCE_DIR}/plugins/opencl)
target_compile_definitions(vendors_dry_opencl PRIVATE DRY_OPENCL MATRIX_DIALECT=gpu_intel_matrices_source)
target_compile_definitions(vendors_dry_vulkan PRIVATE MATRIX_DIALECT=gpu_matrices_source)
# The plan has masks, and an arena of more than 2 GiB.
nn_test(vendors_large_arena cpu ${CMAKE_COMMAND} -E env NN_BACKEND=$<TARGET_FILE:vendors_dry_vulkan>
  DRY_FOLDER=${CMAKE_CURRENT_BINARY_DIR} "DRY_TRAITS=compute_units=32 subgroup_size=32 \
  max_threads=1024 shared_bytes=65536 max_buffers=64 max_words=1024 max_groups=65535 registers=256"
  $<TARGET_FILE:nnbench> --seconds 0.001 --loop compiled --precision f16 gpt2)
add_executable(vendors_admit admit.c ../../plugins/opencl/hopper/assembly.c ../../plugins/gpu/text.c)
target_include_directories(vendors_admit PRIVATE $<TARGET_PROPERTY:nngrad-opencl,INCLUDE_DIRECTORIES>)
# On matrix units a large product leaves GELU's gradient to a map, which sums for the bias.
nn_test(vendors_costly_epilogue cpu ${CMAKE_COMMAND} -E env NN_BACKEND=$<TARGET_FILE:vendors_dry_vulkan>
  DRY_FOLDER=${CMAKE_CURRENT_BINARY_DIR} "DRY_TRAITS=compute_units=32 subgroup_size=32 \
  max_threads=1024 shared_bytes=65536 max_buffers=64 max_words=1024 max_groups=65535 registers=256 \
  fragment_rows=16 fragment_columns=16 fragment_depth=16"
  $<TARGET_FILE:nnbench> --seconds 0.001 --loop compiled --precision bf16 --depth 1 --profile gpt2)
set_tests_properties(vendors_costly_epilogue PROPERTIES
  PASS_REGULAR_EXPRESSION "map 8192x3072 {[^}]*exp[^}]*} [+] sums")
add_executable(vendors_radv radv.c)
target_include_directories(vendors_radv PRIVATE $<TARGET_PROPERTY:nngrad-vulkan,INCLUDE_DIRECTORIES>)
target_link_libraries(vendors_radv PRIVATE vulkan-toolchain)

set(plugins ${PROJECT_SOURCE_DIR}/plugins)
add_executable(vendors_choices choices.c ${plugins}/vulkan/matrices.c ${plugins}/gpu/kernels/matrices.c)
target_include_directories(vendors_choices PRIVATE ${plugins}/vulkan ${PROJECT_BINARY_DIR}/plugins/gpu
  $<TARGET_PROPERTY:nngrad-vulkan,INCLUDE_DIRECTORIES>)
target_link_libraries(vendors_choices PRIVATE test-support vulkan-toolchain)
nn_test(vendors_choices cpu vendors_choices)

# Copies of the plugins, in which a software device plays another.
add_library(vendors_emulation OBJECT)
nn_gpu_embed(vendors_emulation emulated_sources.h fragments.glsl rough.glsl xmx.cl)
foreach(api opencl vulkan)
  add_library(vendors_${api} MODULE emulated.c $<TARGET_OBJECTS:nngrad-${api}>)
  target_include_directories(vendors_${api} PRIVATE ${CMAKE_CURRENT_BINARY_DIR} ${PROJECT_SOURCE_DIR}/plugins/${api})
  target_link_libraries(vendors_${api} PRIVATE vendors_emulation nngrad-gpu -Wl,--wrap=api_list,--wrap=gpu_schedule_build)
endforeach()
find_package(OpenCL QUIET)
target_compile_definitions(vendors_opencl PRIVATE EMULATE_OPENCL)
target_link_libraries(vendors_opencl PRIVATE OpenCL::OpenCL -Wl,--wrap=clGetDeviceInfo)
target_link_libraries(vendors_vulkan PRIVATE vulkan-toolchain)

# Runs the command on the copy of a plugin, as the GPU that emulated.c knows by `mode`. The checks
# at first use are off, since they would hide a faulty feature by turning it off.
function(emulated_test name api mode)
  nn_test(${name} ${api} ${CMAKE_COMMAND} -E env EMULATE=${mode} NN_GPU_CHECK=0
    NN_BACKEND=$<TARGET_FILE:vendors_${api}> ${ARGN})
endfunction()

# The test fails unless `kernel` is among those that ran on the matrix units.
function(fragment_test api shape filter kernel)
  string(REPLACE / _ name vendors_fragments_${shape}_${kernel}.${api})
  emulated_test(${name} ${api} ${shape} TEST_FILTER=${filter} $<TARGET_FILE:gpu_kernels> ${ARGN})
  set_tests_properties(${name} PROPERTIES FAIL_REGULAR_EXPRESSION "FAILED"
    PASS_REGULAR_EXPRESSION "on the matrix units: ${kernel}\n.*PASSED")
endfunction()

emulated_test(vendors_quotients.vulkan vulkan rough $<TARGET_FILE:gpu_quotients>)
emulated_test(vendors_quotients.opencl opencl 8x8x16/8 $<TARGET_FILE:gpu_quotients> CONFIGURATIONS full)
emulated_test(vendors_kernels vulkan rough $<TARGET_FILE:gpu_kernels> CONFIGURATIONS full)

# Those of Arc, of Xe2, and of RDNA with wide subgroups; then some that are only possible.
foreach(shape 8x8x16/8 8x16x16/16 16x16x16/64)
  fragment_test(vulkan ${shape} matmul_f16 matmul)
  fragment_test(vulkan ${shape} attention_f16 attention)
endforeach()
fragment_test(vulkan 16x16x16/32 matmul_f32 matmul)
fragment_test(vulkan 8x16x16/16 adapted_f16 matmul_pair)
emulated_test(vendors_planes vulkan 16x16x16/32 NN_GPU_TILE=20 TEST_FILTER=*_f32
  $<TARGET_FILE:gpu_kernels> CONFIGURATIONS full)
emulated_test(vendors_extremes vulkan 16x16x16/32 NN_GPU_TILE=20 $<TARGET_FILE:nnconform>
  --filter "extreme/matmul(256x256" CONFIGURATIONS full)
# NVIDIA's, with weights in registers; f32 too, which only a forced tile splits when it is so small.
fragment_test(vulkan 16x16x16/32 attention_f16 attention)
emulated_test(vendors_attention_planes vulkan 16x16x16/32 NN_GPU_TILE=1 TEST_FILTER=attention_causal
  $<TARGET_FILE:gpu_kernels>)
set_tests_properties(vendors_attention_planes PROPERTIES FAIL_REGULAR_EXPRESSION "FAILED"
  PASS_REGULAR_EXPRESSION "on the matrix units: attention_grad\n.*PASSED")
foreach(shape 8x8x16/8 8x16x16/16 16x16x16/64 8x16x16/32 16x8x8/32 16x32x32/16 64x64x16/64)
  fragment_test(vulkan ${shape} *f16 conv CONFIGURATIONS full)
endforeach()
foreach(shape 8x16x16/16 16x16x16/64)
  string(REPLACE / _ name vendors_sums_${shape})
  emulated_test(${name} vulkan ${shape} $<TARGET_FILE:nnconform>
    --filter "batch norm 507x72 bf16" CONFIGURATIONS full)
endforeach()
emulated_test(vendors_tiles vulkan 8x16x16/16 $<TARGET_FILE:gpu_primitives> tiles CONFIGURATIONS full)
foreach(shape 8x8x16/8 8x16x16/16)
  fragment_test(opencl ${shape} matmul_f16 matmul CONFIGURATIONS full)
  fragment_test(opencl ${shape} attention_f16 attention CONFIGURATIONS full)
endforeach()

set(swiftshader ${CMAKE_CURRENT_SOURCE_DIR}/swiftshader.sh)
nn_test(vendors_swiftshader vulkan ${swiftshader} ${PROJECT_SOURCE_DIR}/tests/conformance/sample.sh
  $<TARGET_FILE:nnconform> --small --sample 100 --except attention/ vulkan)
# It compiles for minutes on the gradient of heads wider than 128, which a sample may draw.
nn_test(vendors_swiftshader_attention vulkan ${swiftshader} $<TARGET_FILE:nnconform>
  --quick --filter attention/ vulkan)
nn_test(vendors_swiftshader_nan vulkan ${swiftshader} $<TARGET_FILE:nnconform> --filter "softmax(2x2=" vulkan)
nn_test(vendors_swiftshader_kernels vulkan ${swiftshader} $<TARGET_FILE:gpu_kernels> CONFIGURATIONS full)
