foreach(Name Xopt Plan)
  string(TOLOWER ${Name} name)
  set(stem Dialect/${Name}/${Name})
  xopt_tablegen(${stem}Ops.td
    ${stem}Dialect.h.inc "-gen-dialect-decls -dialect=${name}"
    ${stem}Dialect.cpp.inc "-gen-dialect-defs -dialect=${name}"
    ${stem}Attrs.h.inc "-gen-attrdef-decls -attrdefs-dialect=${name}"
    ${stem}Attrs.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=${name}"
    ${stem}Types.h.inc "-gen-typedef-decls -typedefs-dialect=${name}"
    ${stem}Types.cpp.inc "-gen-typedef-defs -typedefs-dialect=${name}"
    ${stem}Ops.h.inc -gen-op-decls
    ${stem}Ops.cpp.inc -gen-op-defs
    docs/${name}-dialect.md "-gen-dialect-doc -dialect=${name}")
endforeach()

xopt_tablegen(Dialect/Xopt/XoptBase.td
  Dialect/Xopt/XoptEnums.h.inc -gen-enum-decls
  Dialect/Xopt/XoptEnums.cpp.inc -gen-enum-defs
  Dialect/Xopt/XoptInterfaces.h.inc -gen-op-interface-decls
  Dialect/Xopt/XoptInterfaces.cpp.inc -gen-op-interface-defs)

xopt_tablegen(Passes.td
  Passes.h.inc "-gen-pass-decls -name Xopt"
  docs/passes.md -gen-pass-doc)

add_public_tablegen_target(XoptTableGen)
