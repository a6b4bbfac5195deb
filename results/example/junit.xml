<?xml version="1.0" encoding="utf-8"?>
<testsuites tests="6" failures="0" errors="0" skipped="3" time="138.680">
  <testsuite tests="6" failures="0" errors="0" skipped="3" time="138.680" name="torchmatrix">
    <testcase classname="cpu-conda" name="crnn[batch=1,device=cpu,grad=off]">
      <system-out>-1.3% time against cpu-pip (-5.9% to +3.5%); the threshold is +10%</system-out>
    </testcase>
    <testcase classname="cpu-conda-openblas" name="crnn[batch=1,device=cpu,grad=off]">
      <system-out>-0.6% time against cpu-pip (-4.6% to +3.6%); the threshold is +10%</system-out>
    </testcase>
    <testcase classname="cpu-conda" name="alexnet[batch=8,device=cpu]">
      <system-out>-1.6% time against cpu-pip (-11.2% to +9.0%); the threshold is +10%</system-out>
    </testcase>
    <testcase classname="cpu-conda-openblas" name="alexnet[batch=8,device=cpu]">
      <skipped message="unsure: -10.8% time against cpu-pip (-28.5% to +11.4%); the threshold is +10%" />
    </testcase>
    <testcase classname="cpu-conda" name="matmul[device=cpu,size=512]">
      <skipped message="unsure: -2.2% time against cpu-pip (-13.2% to +10.3%); the threshold is +10%" />
    </testcase>
    <testcase classname="cpu-conda-openblas" name="matmul[device=cpu,size=512]">
      <skipped message="unsure: +2.1% time against cpu-pip (-7.4% to +12.5%); the threshold is +10%" />
    </testcase>
  </testsuite>
</testsuites>
