<?xml version="1.0" encoding="utf-8"?>
<testsuites tests="6" failures="0" errors="0" skipped="3" time="145.000">
  <testsuite tests="6" failures="0" errors="0" skipped="3" time="145.000" name="torchmatrix">
    <testcase classname="cpu-conda" name="crnn[batch=1,device=cpu,grad=off]">
      <system-out>+0.6% time against cpu-pip (-5.5% to +7.1%); the threshold is +10%</system-out>
    </testcase>
    <testcase classname="cpu-conda-openblas" name="crnn[batch=1,device=cpu,grad=off]">
      <system-out>+0.2% time against cpu-pip (-5.0% to +5.7%); the threshold is +10%</system-out>
    </testcase>
    <testcase classname="cpu-conda" name="alexnet[batch=8,device=cpu]">
      <skipped message="unsure: +1.2% time against cpu-pip (-7.3% to +10.5%); the threshold is +10%" />
    </testcase>
    <testcase classname="cpu-conda-openblas" name="alexnet[batch=8,device=cpu]">
      <system-out>-7.6% time against cpu-pip (-14.3% to -0.3%); the threshold is +10%</system-out>
    </testcase>
    <testcase classname="cpu-conda" name="matmul[device=cpu,size=512]">
      <skipped message="unsure: -2.7% time against cpu-pip (-17.4% to +11.3%); the threshold is +10%" />
    </testcase>
    <testcase classname="cpu-conda-openblas" name="matmul[device=cpu,size=512]">
      <skipped message="unsure: +0.8% time against cpu-pip (-13.5% to +16.0%); the threshold is +10%" />
    </testcase>
  </testsuite>
</testsuites>
