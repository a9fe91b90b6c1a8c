// A byte order mark and CRLF line ends change nothing.
// RUN: xopt %s --emit=ptx -o %t.clean
// RUN: printf '\357\273\277' > %t.mlir && sed 's/$/\r/' %s >> %t.mlir
// RUN: xopt %t.mlir --emit=ptx | diff - %t.clean

// A failure leaves the output as it was.
// RUN: cp %s %t.mlir && not xopt %t.mlir --xopt-plan-memory -o %t.mlir && diff %s %t.mlir

// RUN: head -c -30 %s | not xopt --emit=ptx 2>&1 | FileCheck %s --check-prefix=CUT
// RUN: not xopt %t.none 2>&1 | FileCheck %s --check-prefix=MISSING

// CUT: <stdin>:{{[0-9]+}}:{{[0-9]+}}: error:
// MISSING: error: cannot open input file '{{.*}}.none'

func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = math.exp %x : tensor<8xf32>
  return %y : tensor<8xf32>
}
