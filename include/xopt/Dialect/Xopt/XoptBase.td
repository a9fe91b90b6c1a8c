#ifndef XOPT_BASE_TD
#define XOPT_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/TensorEncoding.td"

def Xopt_Dialect : Dialect {
  let name = "xopt";
  let cppNamespace = "::mlir::xopt";
  let summary = "Tensor programs with named sizes and tied in-place updates";
  let description = [{
    A program is one `func.func` on tensor values. Elementwise work is written
    with `arith` and `math` ops on tensors, joining with `tensor.concat`, and a
    change of signedness with `tensor.bitcast`. This dialect adds the rest.

    **Sizes are part of types.** Each `?` is named by an expression of the
    symbols `s0`, `s1`, ..., as in `tensor<?x64xf32, #xopt.sizes<s0 * 2>>`, so
    equal types mean equal shapes and no size is an SSA value.

    **Elements are named by position**: the index in row-major order, whatever
    the layout in memory. One expression then describes any chain of
    reshapes, transposes, slices and broadcasts, which `linalg`'s indexing maps
    cannot do when sizes are symbolic.

    **In place means tied.** Every op makes new values. An op that updates an
    operand ties a result to it, and that result takes the operand's memory
    unless the old value is still needed. Where the op replaces every element
    (`into %dest`), the old contents do not matter and the compiler may place
    the result elsewhere.

    The function's arguments and results take these attributes:

    | Attribute | On | Meaning |
    | --- | --- | --- |
    | `xopt.strides = #xopt.exprs<...>` | a tensor | its layout, in elements; row-major by default |
    | `xopt.unaligned` | a tensor argument | its address need not be a multiple of 16 |
    | `xopt.name = "..."` | an argument | what error messages call it |
    | `xopt.bucketed = array<i64: ...>` | a tensor argument | these dimensions pick the bucket |
    | `xopt.symbol = n` | an `index` argument | it gives the value of symbol `n` |
    | `xopt.updates = n` | a result | it is stored in argument `n` instead of being returned |

    Every other symbol must be a size or a stride of some argument.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::tensor::TensorDialect"];
  let extraClassDeclaration = [{
    /// The dims and symbols that expressions may use, for the parser.
    ::llvm::SmallVector<std::pair<::llvm::StringRef, ::mlir::AffineExpr>>
        variables;
  }];
}

class Xopt_Attr<string name, string attrMnemonic, list<Trait> traits = []>
    : AttrDef<Xopt_Dialect, name, traits> {
  let mnemonic = attrMnemonic;
}

def Xopt_ExprAttr : Xopt_Attr<"Expr", "expr"> {
  let summary = "An integer expression of dims and symbols";
  let parameters = (ins "::mlir::AffineExpr":$value);
  let assemblyFormat = "`<` custom<Expr>($value) `>`";
  let returnType = "::mlir::AffineExpr";
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall = "::mlir::xopt::ExprAttr::get($_builder.getContext(), $0)";
}

def Xopt_ExprsAttr : Xopt_Attr<"Exprs", "exprs"> {
  let summary = "A list of integer expressions of symbols";
  let parameters = (ins ArrayRefParameter<"::mlir::AffineExpr">:$values);
  let assemblyFormat = "`<` custom<Sizes>($values) `>`";
  let returnType = "::llvm::ArrayRef<::mlir::AffineExpr>";
  let convertFromStorage = "$_self.getValues()";
  let constBuilderCall = "::mlir::xopt::ExprsAttr::get($_builder.getContext(), $0)";
}

def Xopt_SizesAttr : Xopt_Attr<"Sizes", "sizes",
    [DeclareAttrInterfaceMethods<VerifiableTensorEncoding>]> {
  let summary = "The value of each `?` of a tensor type, in order";
  let parameters = (ins ArrayRefParameter<"::mlir::AffineExpr">:$values);
  let assemblyFormat = "`<` custom<Sizes>($values) `>`";
}

def Xopt_WindowAttr : Xopt_Attr<"Window", "window"> {
  let summary = "Elements of a call's result that the call may write";
  let description = [{
    `#xopt.window<1 [4, 8] at d0 * 24 + d1>` names the elements of result 1 that a
    view with those sizes and that position would have.
  }];
  let parameters = (ins "unsigned":$result,
                        ArrayRefParameter<"::mlir::AffineExpr">:$extents,
                        "::mlir::AffineExpr":$position);
  let assemblyFormat = [{
    `<` $result ` ` `[` custom<Sizes>($extents) `]` `at` custom<Expr>($position) `>`
  }];
}

def Xopt_ReduceKind : I32EnumAttr<"ReduceKind", "how elements are combined", [
    I32EnumAttrCase<"Sum", 0, "sum">,
    I32EnumAttrCase<"Max", 1, "max">,
    I32EnumAttrCase<"Min", 2, "min">,
    I32EnumAttrCase<"Product", 3, "product">]> {
  let cppNamespace = "::mlir::xopt";
}

def Xopt_SpecialFunction : I32EnumAttr<"SpecialFunction", "a function of libdevice", [
    I32EnumAttrCase<"Erfinv", 0, "erfinv">,
    I32EnumAttrCase<"Hypot", 1, "hypot">,
    I32EnumAttrCase<"Lgamma", 2, "lgamma">]> {
  let cppNamespace = "::mlir::xopt";
}

def Xopt_ObjectType : TypeDef<Xopt_Dialect, "Object"> {
  let mnemonic = "object";
  let summary = "a value that only opaque calls can read";
}

def Xopt_Float : AnyTypeOf<[F32, F16, BF16]>;
def Xopt_Element : AnyTypeOf<[F64, F32, F16, BF16, I1, I8, UI8, I16, I32, I64]>;

class Xopt_TensorOf<list<Type> elements>
    : RankedTensorOf<elements, [CPred<"::mlir::xopt::hasNamedSizes($_self)">],
                     "tensor (each ? named by #xopt.sizes)">;

def Xopt_Tensor : Xopt_TensorOf<[Xopt_Element]>;
def Xopt_FloatTensor : Xopt_TensorOf<[Xopt_Float]>;
def Xopt_IndexTensor : Xopt_TensorOf<[I32, I64]>;

def Xopt_TiedOpInterface : OpInterface<"TiedOpInterface"> {
  let cppNamespace = "::mlir::xopt";
  let description = "An op whose results may be updates of its operands.";
  let methods = [
    InterfaceMethod<"The operand that a result updates, or null.",
      "::mlir::OpOperand *", "getTiedOperand", (ins "unsigned":$result)>
  ];
  let verify = "return ::mlir::xopt::verifyTies($_op);";
}

class Xopt_Op<string mnemonic, list<Trait> traits = []>
    : Op<Xopt_Dialect, mnemonic, traits> {
  let hasVerifier = 1;
}

// `tied` is a C++ expression of `result` that gives the tied operand.
class Xopt_TiedOp<string mnemonic, string tied, list<Trait> traits = []>
    : Xopt_Op<mnemonic, traits # [Xopt_TiedOpInterface]> {
  let extraClassDeclaration =
      "::mlir::OpOperand *getTiedOperand(unsigned result) { return " # tied # "; }";
}

#endif // XOPT_BASE_TD
