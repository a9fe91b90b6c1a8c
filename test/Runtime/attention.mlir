// What attention asks of the CUDA driver, against a mock.

// RUN: xopt %s --xopt-pipeline=attention-wgmma --emit=bundle -o %t
// RUN: run-on-mocks %t 40 32 | FileCheck %s

// CHECK: set 528 bytes to 0 on the stream
// CHECK-NEXT: tensor map: (64 of 64 by 0) (128 of 40 by 128) (1 of 1 by 5120) (1 of 1 by 5120)
// CHECK-NEXT: tensor map:
// CHECK-NEXT: attention_0<<<133, 256, {{[0-9]+}}, the stream>>>

!x = tensor<?x32xf32, #xopt.sizes<s0>>
!halves = tensor<?x64xbf16, #xopt.sizes<s0>>
!q = tensor<1x1x?x64xbf16, #xopt.sizes<s0>>

func.func @main(%x: !x) -> !q {
  %halves = xopt.reinterpret %x : !x to !halves
  %q = xopt.view %halves at <d2 * 64 + d3> : !halves to !q
  %y = xopt.attention %q, %q, %q scale 1.0 : !q, !q
  return %y : !q
}
