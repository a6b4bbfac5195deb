<?xml version="1.0" encoding="utf-8"?>
<testsuites tests="6" failures="0" errors="0" skipped="6" time="47.217">
  <testsuite tests="6" failures="0" errors="0" skipped="6" time="47.217" name="torchmatrix">
    <testcase classname="cpu-conda" name="crnn[batch=1,device=cpu,grad=off]">
      <skipped message="unsure: it takes 0.96× as long as in cpu-pip (0.60 to 1.21), and the limit is 1.1×" />
    </testcase>
    <testcase classname="cpu-conda-openblas" name="crnn[batch=1,device=cpu,grad=off]">
      <skipped message="unsure: it takes 0.99× as long as in cpu-pip (0.74 to 1.15), and the limit is 1.1×" />
    </testcase>
    <testcase classname="cpu-conda" name="alexnet[batch=8,device=cpu]">
      <skipped message="unsure: it takes 0.99× as long as in cpu-pip (0.70 to 1.17), and the limit is 1.1×" />
    </testcase>
    <testcase classname="cpu-conda-openblas" name="alexnet[batch=8,device=cpu]">
      <skipped message="unsure: it takes 0.89× as long as in cpu-pip (0.79 to 1.12), and the limit is 1.1×" />
    </testcase>
    <testcase classname="cpu-conda" name="matmul[device=cpu,size=512]">
      <skipped message="unsure: it takes 1.02× as long as in cpu-pip (0.78 to 1.75), and the limit is 1.1×" />
    </testcase>
    <testcase classname="cpu-conda-openblas" name="matmul[device=cpu,size=512]">
      <skipped message="unsure: it takes 0.52× as long as in cpu-pip (0.28 to 1.27), and the limit is 1.1×" />
    </testcase>
  </testsuite>
</testsuites>
