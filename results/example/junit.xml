<?xml version="1.0" encoding="utf-8"?>
<testsuites tests="6" failures="2" errors="0" skipped="2" time="140.340">
  <testsuite tests="6" failures="2" errors="0" skipped="2" time="140.340" name="torchmatrix">
    <testcase classname="cpu-conda" name="crnn[batch=1,device=cpu,grad=off]">
      <system-out>-1.5% time against cpu-pip (-6.4% to +4.6%); the threshold is +10%</system-out>
    </testcase>
    <testcase classname="cpu-conda-openblas" name="crnn[batch=1,device=cpu,grad=off]">
      <system-out>-1.7% time against cpu-pip (-7.2% to +4.0%); the threshold is +10%</system-out>
    </testcase>
    <testcase classname="cpu-conda" name="alexnet[batch=8,device=cpu]">
      <skipped message="unsure: +3.2% time against cpu-pip (-11.9% to +29.4%); the threshold is +10%" />
    </testcase>
    <testcase classname="cpu-conda-openblas" name="alexnet[batch=8,device=cpu]">
      <failure message="+23.1% time against cpu-pip (+10.9% to +36.6%); the threshold is +10%" />
    </testcase>
    <testcase classname="cpu-conda" name="matmul[device=cpu,size=512]">
      <skipped message="unsure: +1.9% time against cpu-pip (-6.8% to +13.8%); the threshold is +10%" />
    </testcase>
    <testcase classname="cpu-conda-openblas" name="matmul[device=cpu,size=512]">
      <failure message="+27.3% time against cpu-pip (+18.9% to +36.3%); the threshold is +10%" />
    </testcase>
  </testsuite>
</testsuites>
