# bin/cleave, lib/, include/ and the CMake package. A wheel holds the same tree in its package's folder.
include(CMakePackageConfigHelpers)

target_include_directories(cleave INTERFACE $<INSTALL_INTERFACE:include>)
target_compile_features(cleave INTERFACE cxx_std_20)
install(TARGETS cleave_cli RUNTIME DESTINATION bin)
install(TARGETS cleave_worker RUNTIME DESTINATION libexec)
install(FILES ${PROJECT_BINARY_DIR}/libexec/cleave-fetch.py DESTINATION libexec)
install(TARGETS cleave_ops LIBRARY DESTINATION lib)
install(TARGETS cleave EXPORT cleave LIBRARY DESTINATION lib)
install(DIRECTORY include/cleave DESTINATION include)

install(EXPORT cleave NAMESPACE cleave:: FILE cleaveConfig.cmake DESTINATION lib/cmake/cleave)
write_basic_package_version_file(cleaveConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/cleaveConfigVersion.cmake DESTINATION lib/cmake/cleave)

if(CLEAVE_SYSTEM_LIBRARIES)
  return()
endif()
# auditwheel adds the shared libraries of a portable wheel.
set(bundled_for $<$<NOT:$<BOOL:${CLEAVE_SOURCES}>>:$<TARGET_FILE:cleave>$<SEMICOLON>$<TARGET_FILE:cleave_cli>>)
install(CODE "set(DEPS \"${DEPS}\")\nset(BUILT \"${bundled_for}\")")
install(SCRIPT ${CMAKE_CURRENT_LIST_DIR}/bundle.cmake)
